name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/cache@v5
        with:
          key: ci-${{ hashFiles('Cargo.lock', '.ci/*') }}
          path: |
            ~/.cache/latency-gate-ci
            ~/.cache/huggingface
            target
      - uses: mamba-org/setup-micromamba@v3
      - name: Let the action's test make a network namespace
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
