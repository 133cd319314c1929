# The agent needs `cargo-latency-gate` on its PATH.
steps:
  - label: latency
    if: build.branch != pipeline.default_branch
    agents: { queue: __LABELS__ }
    timeout_in_minutes: 90
    env:
      CONFIG: __CONFIG__
    # A branch may be built before its pull request is opened, and is then not built again.
    command: |
      status=0
      base="origin/$${BUILDKITE_PULL_REQUEST_BASE_BRANCH:-$$BUILDKITE_PIPELINE_DEFAULT_BRANCH}"
      git fetch --quiet origin
      cargo-latency-gate check --config "$$CONFIG" --pull-request-base "$$base" --out latency-report.json || status=$$?
      cargo-latency-gate report latency-report.json --html latency-report.html
      cargo-latency-gate comment latency-report.json
      exit "$$status"
    artifact_paths: [latency-report.json, latency-report.html]
