# A self-hosted runner runs every pull request's code. Do not attach one to a public repository.
name: Latency gate

on:
  pull_request:
  merge_group:
  push:
    branches: [main]

permissions:
  contents: read
  pull-requests: write

concurrency:
  group: latency-gate-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  latency:
    runs-on: __RUNNER__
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
      - name: Keep the report, which a fork's comment is posted from
        if: ${{ !cancelled() && steps.gate.outputs.report != '' && github.event.pull_request.head.repo.fork }}
        continue-on-error: true
        uses: actions/upload-artifact@v7
        with:
          name: latency-report
          path: ${{ steps.gate.outputs.report }}
          overwrite: true
