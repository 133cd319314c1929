  chat:
    target: __NAME__
    prompts: { tokens: [16] }  # or { file: prompts.jsonl }
    output_tokens: 12
    requests: 5
    checks:
      ttft.p50: { tolerance: 10% }
      tpot.p50: { tolerance: 5% }
      memory: { tolerance: 10% }
      serving_memory: { tolerance: 10% }  # without the peak of the load, which can hide the rest
      load_time: { tolerance: 25% }
  # For what grows with the context.
  long:
    target: __NAME__
    prompts: { tokens: [__CONTEXT__] }
    output_tokens: 20
    requests: 2
    checks:
      ttft.p50: { tolerance: 25% }
      tpot.p50: { tolerance: 5% }
  # For what grows with the answer.
  answer:
    target: __NAME__
    prompts: { tokens: [16] }
    output_tokens: 256
    requests: 1
    checks:
      tpot.p50: { tolerance: 5% }
      late_tpot.p50: { tolerance: 5% }  # of its last quarter
  # For the sampler, which greedy decoding leaves out.
  sampled:
    target: __NAME__
    prompts: { tokens: [4] }
    output_tokens: 12
    requests: 5
    sampling: { temperature: 0.8, top_p: 0.9 }
    checks:
      tpot.p50: { tolerance: 5% }
  # For the prefix cache: a system prompt that all share, and a second turn.
  conversation:
    target: __NAME__
    prefix: __PREFIX__
    conversation: { turns: 2 }
    prompts: { tokens: [72] }  # llama.cpp can read a whole prompt faster than under 64 tokens behind a cache
    output_tokens: 8
    checks:
      ttft.p50: { tolerance: 15% }
      tpot.p50: { tolerance: 10% }
  # For the scheduler.
  busy:
    target: __NAME__
    load: { concurrency: 4 }
    prompts: { tokens: [12] }
    output_tokens: 16
    requests: 4
    checks:
      ttft.p50: { tolerance: 25% }
      total.p50: { tolerance: 20% }
