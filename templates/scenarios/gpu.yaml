  chat:
    target: __NAME__
    prompts: { tokens: [32, 256] }  # or { file: prompts.jsonl }
    output_tokens: 32
    checks:
      ttft.p50: { tolerance: 10% }
      tpot.p50: { tolerance: 5% }
      tbt.tail: { tolerance: 25% }  # the slowest 3% of gaps, where stalls show
      gpu_time: { tolerance: 2% }   # the GPU's own work for a token; `doctor` says if it can be traced
      gpu_memory: { tolerance: 10% }
      memory: { tolerance: 10% }
      load_time: { tolerance: 25% }
  # For what grows with the context or with the answer.
  long:
    target: __NAME__
    prompts: { tokens: [__CONTEXT__] }
    output_tokens: 512
    requests: 1
    checks:
      ttft.p50: { tolerance: 10% }
      tpot.p50: { tolerance: 5% }
      late_tpot.p50: { tolerance: 5% }  # of the answer's last quarter
  # For the sampler, which greedy decoding leaves out.
  sampled:
    target: __NAME__
    prompts: { tokens: [32] }
    output_tokens: 32
    sampling: { temperature: 0.8, top_p: 0.9 }
    checks:
      tpot.p50: { tolerance: 5% }
  # For the prefix cache: a system prompt that all share, and later turns.
  conversation:
    target: __NAME__
    prefix: __PREFIX__
    conversation: { turns: 3 }
    prompts: { tokens: [64] }
    output_tokens: 32
    checks:
      ttft.p50: { tolerance: 15% }
      tpot.p50: { tolerance: 5% }
  # For the scheduler.
  busy:
    target: __NAME__
    load: { concurrency: 16 }
    prompts: { tokens: [128] }
    output_tokens: 32
    requests: 32
    checks:
      ttft.p50: { tolerance: 25% }
      total.p50: { tolerance: 15% }
