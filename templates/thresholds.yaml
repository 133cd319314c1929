# yaml-language-server: $schema=thresholds.schema.json
# What `cargo latency-gate` measures, and how much slower it may get. Paths are relative to this file.
version: 1

# What is measured.
targets:
  model:
    # Built in: a stock model through Candle. It runs none of your code.
    candle: { model: __MODEL__, device: auto }
  # Your own code, built at the blessed commit and at the one under test:
  __ENGINE__
  # torch: { command: [python3, worker.py] }
  # remote: { endpoint: { url: "https://llm.example.com/v1", api: openai-chat, model: my-model } }

# A target under a fixed set of requests.
scenarios:
  chat:
    target: model__ADVICE__
    prompts: { tokens: [16, 32] }  # or { file: prompts.jsonl }
    output_tokens: 14
    capacity: 1  # it serves one request at a time, so a route's parallel calls queue
    # A check fails when the whole interval of its change is over the tolerance.
    # Metrics: ttft, tpot, tbt, total. Statistics: mean, tail, any percentile.
    checks:
      __CHECKS__

# What a user waits for: a call graph over scenarios, composed from their distributions.
routes:
  answer:
    graph:
      sequence:
        - call: chat
        - parallel: [{ call: chat }, { call: chat }]
        - delay: 40ms
    checks:
      total.p95: { tolerance: 10% }

measure:
  # Holds both sides to the same core, which makes a CPU's timings far steadier.
  __CORES__
  # The run stops as soon as every check is decided, and at the latest here.
  time_limit: 10m
