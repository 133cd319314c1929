# What `cargo latency-gate` measures, and how much slower it may get. It was learned from __TRACES__.
version: 1

# Traces do not say how a model is reached. Correct each `url`, and add `key_env`, or `start` for a server of your own.
targets:
__TARGETS__

# The kinds of model call. With a `budget` on a check, `audit` holds new traces to it.
scenarios:
__SCENARIOS__
__ROUTES__
measure:
  # The run stops as soon as every check is decided, and at the latest here.
  time_limit: 10m
