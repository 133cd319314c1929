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
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: __ACTION__
        with:
          command: bless
          config: __CONFIG__
          reason: ${{ inputs.reason }}
      - uses: actions/upload-artifact@v7
        with:
          name: baselines
          path: __BASELINES__
      - name: Leave no unmerged baseline for the runner's next job to find
        if: always()
        env:
          BASELINES: __BASELINES__
        run: git clean --force -d -- "$BASELINES"

  # A job of its own, so that the token which can push never meets the code that is measured.
  propose:
    needs: bless
    runs-on: ubuntu-latest
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v8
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
