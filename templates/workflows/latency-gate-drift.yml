# Fails when the blessed code itself has become slower on the runner, as after a driver update.
name: "Latency gate: drift"

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  drift:
    runs-on: __RUNNER__
    timeout-minutes: 90
    steps:
__SET_UP__
      - uses: __ACTION__
        with:
          config: __CONFIG__
          drift: fail
