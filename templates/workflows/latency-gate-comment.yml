# A fork's run has a read-only token, so its report is posted from here.
# This workflow can write: never check out or run the pull request's code in it.
name: "Latency gate: comment"

on: # zizmor: ignore[dangerous-triggers]
  workflow_run:
    workflows: [Latency gate]
    types: [completed]

permissions: {}

jobs:
  comment:
    if: >-
      github.event.workflow_run.event == 'pull_request' &&
      github.event.workflow_run.head_repository.full_name != github.repository &&
      contains(fromJSON('["success", "failure"]'), github.event.workflow_run.conclusion)
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      actions: read # for the other run's report
      pull-requests: write # for the comment
    steps:
      # A run that had nothing to measure has left no report.
      - id: report
        continue-on-error: true
        uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: latency-report
          path: ${{ runner.temp }}/untrusted
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - if: ${{ steps.report.outcome == 'success' }}
        uses: __ACTION__
        with:
          command: comment
          reports: ${{ runner.temp }}/untrusted
          page-url: ${{ github.event.workflow_run.html_url }}#artifacts
