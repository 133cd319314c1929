# yaml-language-server: $schema=../../thresholds.schema.json
version: 1

targets:
  llama:
    endpoint:
      start: [llama-server, --model, model.gguf, --port, "{port}", --parallel, "4", --embeddings, --pooling, mean, --offline, --no-ui]
      url: "http://127.0.0.1:{port}/v1"
      api: openai-chat
      model: smollm2
    weights: [model.gguf]

routes:
  agent:
    run: [python3, app.py]
    target: llama
    checks:
      calls: { tolerance: 0% }
      serial_calls: { tolerance: 0% }
      input_tokens: { tolerance: 10% }
      output_tokens: { tolerance: 10% }
      total.p50: { tolerance: 10% }
