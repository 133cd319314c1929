# yaml-language-server: $schema=thresholds.schema.json
# This repository's own gate: the decode loop of examples/engine, on SmolLM2-135M.
version: 1

targets:
  engine:
    cargo: { package: example-engine }
    build: [examples/engine/fetch-model, model]
    weights: [model]
    env: { RAYON_NUM_THREADS: "1" }

scenarios:
  chat:
    target: engine
    prompts: { tokens: [16, 32] }
    output_tokens: 14
    capacity: 1 # One model on one core answers one call at a time.
    checks:
      ttft.p50: { tolerance: 10% }
      tpot.p50: { tolerance: 5%, budget: 150ms }
      tbt.tail: { tolerance: 35% }

routes:
  answer:
    graph:
      sequence:
        - call: chat
        - parallel: [{ call: chat }, { call: chat }]
        - repeat: { times: 3, each: { call: chat, output_tokens: 4 } }
        - delay: 40ms
    checks:
      total.p95: { tolerance: 10%, budget: 60s }

measure:
  time_limit: 5m
