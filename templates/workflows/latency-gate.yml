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
      - name: Keep the report, which a fork's comment is posted from
        if: ${{ !cancelled() && steps.gate.outputs.report != '' && github.event.pull_request.head.repo.fork }}
        continue-on-error: true
        uses: actions/upload-artifact@v7
        with:
          name: latency-report
          path: ${{ steps.gate.outputs.report }}
          overwrite: true
