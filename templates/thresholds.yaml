# What `cargo latency-gate` measures, and how much slower it may get. Paths are relative to this file.
version: 1

# What is measured.
targets:
  __NAME__:
    __TARGET__
  # torch: { command: [python3, worker.py] }
  # remote: { endpoint: { url: "https://llm.example.com/v1", api: openai-chat, model: my-model } }

# A target under a fixed set of requests. A check fails when its change is over the tolerance, and surely over half of it.
# Times are ttft, tpot, late_tpot, tbt and total, each with mean, tail or a percentile. `budget: 50ms` adds an absolute limit.
# Greedy answers are also held against the baseline's, as `output_mismatch`.
scenarios:
__SCENARIOS__

# What a user waits for: a call graph over scenarios, composed from their distributions.
# routes:
#   assistant:
#     graph: { sequence: [{ call: chat }, { call: chat }, { delay: 40ms }] }
#     checks: { total.p95: { tolerance: 10% } }

measure:
  # The run stops as soon as every check is decided, and at the latest here.
  time_limit: 10m
