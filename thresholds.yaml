# yaml-language-server: $schema=thresholds.schema.json
# This repository's own gate: a stock model, small enough for any machine.
version: 1

targets:
  smol:
    candle: { model: HuggingFaceTB/SmolLM2-135M-Instruct, device: auto }

scenarios:
  chat:
    target: smol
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
  cores: 1
  time_limit: 3m
