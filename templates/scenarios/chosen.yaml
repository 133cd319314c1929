  chat:
    target: __NAME__
    prompts: { tokens: [16, 32] }  # or { file: prompts.jsonl }
    output_tokens: 14
    checks:
      __CHECKS__
