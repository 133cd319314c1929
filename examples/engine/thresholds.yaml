# Run ./fetch-model, then `cargo latency-gate check --base HEAD` to judge your edits to src/lib.rs.
version: 1

targets:
  engine:
    cargo: { package: example-engine }
    # Git ignores this folder, so the gate links it into the baseline's checkout and hashes it.
    weights: [model]
    env: { RAYON_NUM_THREADS: "1" }

scenarios:
  chat:
    target: engine
    prompts: { tokens: [16] }
    output_tokens: 9
    checks:
      ttft.p50: { tolerance: 10% }
      tpot.p50: { tolerance: 2% }

measure:
  time_limit: 3m
