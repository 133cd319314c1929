# Not on pull requests: a self-hosted runner must not run a stranger's code.
name: GPU

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  gpu:
    # A repository variable names the runner's label. Without one, the job would wait for a day.
    if: vars.GPU_RUNNER != ''
    runs-on: ${{ vars.GPU_RUNNER }}
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
          persist-credentials: false
          clean: false
      - run: cargo build --release --locked --features cuda
      - run: scripts/gpu-check target/release/cargo-latency-gate
      - uses: ./
        with:
          binary: target/release/cargo-latency-gate
