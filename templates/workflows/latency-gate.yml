name: Latency gate

on:
  pull_request:
    types: [__EVENTS__]
  merge_group:
  push:
    branches: [__BRANCH__]

permissions:
  contents: read

concurrency:
  # A commit that is pushed has its own, since a shared group would drop the runs that wait in it.
  group: latency-gate-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  changes:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    outputs:
      skip: ${{ steps.look.outputs.skip }}
    env:
      # Files that cannot change latency unless another file names them, as git's patterns.
      HARMLESS: "README* CHANGELOG* CONTRIBUTING* LICENSE* docs/ .github/ISSUE_TEMPLATE/"
      # If set, only the pull requests that have this label are measured. Add `labeled` to `types` above.
      LABEL: __LABEL__
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          filter: blob:none
          persist-credentials: false
      - id: look
        name: See whether there is anything to measure
        env:
          BASE: ${{ github.event.pull_request && 'HEAD^1' || github.event.merge_group.base_sha || github.event.before }}
          LACKS_LABEL: ${{ github.event.pull_request && env.LABEL != '' && !contains(github.event.pull_request.labels.*.name, env.LABEL) }}
        run: |
          read -ra patterns <<<"$HARMLESS"
          others=("${patterns[@]/#/:!}")
          changed() { git -c core.quotePath=false diff --name-only --no-renames "$BASE" HEAD -- "$@"; }
          # Such a file or its folder may be a prompt. A package's own `readme` and `license` are not read.
          is_named() {
            git grep -w -F -f <(changed | cut -d/ -f1) -- "${others[@]}" ':!.github/' ':!*.lock' |
              grep -vE '^[^:]*\.toml:(readme|license|include)[a-z-]* *=' >/dev/null
          }
          if [[ $LACKS_LABEL == true ]]; then
            echo "Not measured: the pull request lacks the label $LABEL." >>"$GITHUB_STEP_SUMMARY"
            echo skip=true >>"$GITHUB_OUTPUT"
          elif files=$(changed "${others[@]}") && [[ -z $files ]] && ! is_named; then
            echo "Not measured: nothing changed that could matter." >>"$GITHUB_STEP_SUMMARY"
            echo skip=true >>"$GITHUB_OUTPUT"
          fi

  # It runs the pull request's code, so its token can only read.
  measure:
    needs: changes
    # It also runs if that job failed, or the failure would let a slowdown through.
    if: ${{ !cancelled() && needs.changes.outputs.skip != 'true'__UNLESS_A_FORK__ }}
    runs-on: __RUNNER__
    timeout-minutes: 90
    outputs:
      verdict: ${{ steps.gate.outputs.verdict }}
    steps:
__SET_UP__
      - id: gate
        uses: __ACTION__
        with:
          config: __CONFIG__
          comment: never
      - name: Keep the page that the comment links to
        if: ${{ !cancelled() && steps.gate.outputs.html != '' }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          path: ${{ steps.gate.outputs.html }}
          # Unzipped, it opens in the browser. It goes by its file's name, which is new in each attempt.
          archive: false
      - name: Keep the report
        if: ${{ !cancelled() && steps.gate.outputs.report != '' }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: latency-report
          path: ${{ steps.gate.outputs.report }}
          overwrite: true
__SAVE_CACHES__

  # Make this the required check. It runs none of the repository's code.
  latency:
    needs: [changes, measure]
    if: always()
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      pull-requests: write # for the comment
    env:
      COMMENTS: ${{ needs.measure.outputs.verdict != '' && github.event.pull_request.head.repo.full_name == github.repository }}
    steps:
      - if: env.COMMENTS == 'true'
        continue-on-error: true
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: latency-report
          path: ${{ runner.temp }}/report
      - if: env.COMMENTS == 'true'
        # The next step gives the verdict, whatever happens to the comment.
        continue-on-error: true
        uses: __ACTION__
        with:
          command: comment
          reports: ${{ runner.temp }}/report
          page-url: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}#artifacts
      - name: Verdict
        env:
          RESULT: ${{ needs.changes.outputs.skip == 'true' && 'success' || needs.measure.result }}
        run: |
          if [[ $RESULT == skipped ]]; then
            echo "::error::Not measured: a fork's code is kept off the runner. Review it, and push it to a branch of this repository."
          fi
          [[ $RESULT == success ]]

  # Keeps the results of pushes for `cargo latency-gate history`. It builds none of the repository's code.
  record:
    needs: measure
    if: ${{ !cancelled() && github.event_name == 'push' && needs.measure.outputs.verdict != '' && needs.measure.outputs.verdict != 'error' }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: write # for the ref that holds the history
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: true
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: latency-report
          path: ${{ runner.temp }}/report
      - uses: __ACTION__
        with:
          command: record
          reports: ${{ runner.temp }}/report
