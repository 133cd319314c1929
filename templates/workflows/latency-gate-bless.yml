# Blesses a branch on the runner and opens a pull request into it with the new baseline.
# It needs "Allow GitHub Actions to create and approve pull requests" in the repository's settings.
name: "Latency gate: bless"

on:
  workflow_dispatch:
    inputs:
      reason:
        description: Why a slowdown is intended, if there is one
        type: string

permissions:
  contents: read

jobs:
  bless:
    runs-on: __RUNNER__
    timeout-minutes: 90
    steps:
__SET_UP__
      - uses: __ACTION__
        with:
          command: bless
          config: __CONFIG__
          reason: ${{ inputs.reason }}
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: baselines
          path: __BASELINES__

  # A job of its own, so that the token which can push never meets the code that is measured.
  propose:
    needs: bless
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: true
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: baselines
          path: __BASELINES__
      - name: Open a pull request
        env:
          GH_TOKEN: ${{ github.token }}
          BASELINES: __BASELINES__
          REASON: ${{ inputs.reason || 'A new baseline, measured on the runner.' }}
        run: |
          branch="latency-gate/bless-$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT"
          git switch --create "$branch"
          git add -- "$BASELINES"
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --message 'Bless the latency baseline' --message "$REASON"
          git push origin "$branch"
          gh pr create --base "$GITHUB_REF_NAME" --head "$branch" --title 'Bless the latency baseline' \
            --body "$REASON"$'\n\n''Close and reopen this pull request to start its checks.'
