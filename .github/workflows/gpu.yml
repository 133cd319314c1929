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
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          fetch-depth: 0
          persist-credentials: false
          clean: false
      - run: cargo build --release --locked --features cuda
      - run: scripts/gpu-check target/release/cargo-latency-gate
      # actionlint does not know the newer spelling.
      - uses: ./ # zizmor: ignore[self-repository]
        with:
          binary: target/release/cargo-latency-gate
