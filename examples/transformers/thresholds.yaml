# Needs `pip install torch transformers`. Try `cargo-latency-gate profile` here.
version: 1

targets:
  gpt2:
    command: [python3, worker.py, distilbert/distilgpt2]

scenarios:
  chat:
    target: gpt2
    prompts: { tokens: [16] }
    output_tokens: 9
    checks:
      ttft.p50: { tolerance: 10% }
      tpot.p50: { tolerance: 5% }
