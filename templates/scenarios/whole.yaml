  # Its answers come in one piece.
  single:
    target: __NAME__
    prompts: { tokens: [32, __CONTEXT__] }  # or { file: prompts.jsonl }
    __SIZE__
    checks:
      total.p50: { tolerance: 10% }
      memory: { tolerance: 10% }
      load_time: { tolerance: 25% }
  # For the scheduler.
  busy:
    target: __NAME__
    load: { concurrency: 4 }
    prompts: { tokens: [32] }
    __SIZE__
    checks:
      total.p50: { tolerance: 20% }
