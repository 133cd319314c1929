# A self-hosted runner runs every pull request's code. Do not attach one to a public repository.
name: Latency gate

on:
  pull_request:
    types: [__EVENTS__]
  merge_group:
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: write

concurrency:
  # On main each commit has its own, since a shared group would drop the runs that wait in it.
  group: latency-gate-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  # A skipped job satisfies a required check. A workflow that `paths:` keeps from starting does not.
  changes:
    runs-on: ubuntu-latest
    outputs:
      skip: ${{ steps.look.outputs.skip }}
    env:
      # Files that cannot change latency, as git's patterns.
      HARMLESS: "*.md *.rst docs/ LICENSE* .gitignore .github/ISSUE_TEMPLATE/"
      # If set, only the pull requests that have this label are measured. Add `labeled` to `types` above.
      LABEL: __LABEL__
    steps:
      - uses: actions/checkout@v6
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
          if [[ $LACKS_LABEL == true ]]; then
            echo "Not measured: the pull request lacks the label $LABEL." >>"$GITHUB_STEP_SUMMARY"
            echo skip=true >>"$GITHUB_OUTPUT"
          elif changed=$(git diff --name-only --no-renames "$BASE" HEAD -- "${patterns[@]/#/:!}") && [[ -z $changed ]]; then
            echo "Not measured: nothing changed that could matter." >>"$GITHUB_STEP_SUMMARY"
            echo skip=true >>"$GITHUB_OUTPUT"
          fi

  latency:
    needs: changes
    # It also runs if that job failed, or the failure would let a slowdown through.
    if: ${{ !cancelled() && needs.changes.outputs.skip != 'true' }}
    runs-on: __RUNNER__
    outputs:
      verdict: ${{ steps.gate.outputs.verdict }}
    steps:
      - uses: actions/checkout@v6
        with:
          # With the history at hand the gate fetches nothing, so no token is left for a build to find.
          fetch-depth: 0
          persist-credentials: false
          # Keeps target/, so that only what changed is built.
          clean: false
      - id: gate
        uses: __ACTION__
        with:
          config: __CONFIG__
          page-url: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}#artifacts
      - name: Keep the page that the comment links to
        if: ${{ !cancelled() && steps.gate.outputs.html != '' }}
        continue-on-error: true
        uses: actions/upload-artifact@v7
        with:
          name: latency-page
          path: ${{ steps.gate.outputs.html }}
          overwrite: true
          # Unzipped, it opens in the browser.
          archive: false
      - name: Keep the report, for a fork's comment and for the history
        if: ${{ !cancelled() && steps.gate.outputs.report != '' && (github.event.pull_request.head.repo.fork || github.event_name == 'push') }}
        continue-on-error: true
        uses: actions/upload-artifact@v7
        with:
          name: latency-report
          path: ${{ steps.gate.outputs.report }}
          overwrite: true

  # Keeps main's results for `cargo latency-gate history`. It alone may write, and it builds none of your code.
  record:
    needs: latency
    if: ${{ !cancelled() && github.event_name == 'push' && needs.latency.outputs.verdict != '' && needs.latency.outputs.verdict != 'error' }}
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v8
        with:
          name: latency-report
          path: ${{ runner.temp }}/report
      - uses: __ACTION__
        with:
          command: record
          reports: ${{ runner.temp }}/report
