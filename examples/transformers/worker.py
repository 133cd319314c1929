"""A latency-gate worker for any causal language model of Hugging Face `transformers`.

Copy this file into your repository, and name it in a `command` target. docs/protocol.md has the messages.
"""

import argparse
import json
import sys
import time
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TopKLogitsWarper, TopPLogitsWarper

Message = dict[str, Any]


def send(message: Message) -> None:
    sys.stdout.write(f"@latency-gate {json.dumps(message)}\n")
    sys.stdout.flush()


def receive() -> Message:
    line = sys.stdin.readline()
    if not line:
        sys.exit(0)
    message: Message = json.loads(line)
    return message


def choose(logits: torch.Tensor, sampling: Message | None) -> torch.Tensor:
    """A column of tokens, for a row of logits each."""
    if not sampling:
        return logits.argmax(dim=-1, keepdim=True)
    logits = logits.float() / sampling["temperature"]
    if "top_k" in sampling:
        logits = TopKLogitsWarper(sampling["top_k"])(None, logits)
    if "top_p" in sampling:
        logits = TopPLogitsWarper(sampling["top_p"])(None, logits)
    return torch.multinomial(logits.softmax(dim=-1), 1)


class Engine:
    def __init__(self, name: str, revision: str, device: str, dtype: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)
        self.model = AutoModelForCausalLM.from_pretrained(name, revision=revision).to(device, getattr(torch, dtype))
        self.model.eval()

    def encode(self, prompt: Message) -> list[int]:
        ids: list[int] = prompt["tokens"] if "tokens" in prompt else self.tokenizer.encode(prompt["text"])
        return ids

    @torch.inference_mode()
    def time_request(self, run: Message) -> Message:
        """Of fixed length, with a KV cache of its own."""
        context = getattr(self.model.config, "max_position_embeddings", None) or sys.maxsize
        input_tokens = len(self.encode(run["prompt"]))
        if input_tokens + run["output_tokens"] - 1 > context:
            raise ValueError(f"the prompt and its output do not fit the model's context of {context} tokens")

        sampling = run.get("sampling")
        if sampling:
            torch.manual_seed(sampling["seed"])
        cache, ids = None, None
        tokens: list[int] = []
        times_ms: list[float] = []
        start = time.perf_counter()
        for _ in range(run["output_tokens"]):
            if run["paced"]:
                send({"type": "waiting"})
                receive()
                start = time.perf_counter()
            if ids is None:
                ids = torch.tensor([self.encode(run["prompt"])] * run["batch_size"], device=self.model.device)
            output = self.model(input_ids=ids, past_key_values=cache, use_cache=True)
            cache, ids = output.past_key_values, choose(output.logits[:, -1], sampling)
            # Reading the token back waits for the device.
            tokens.append(int(ids[0]))
            now = time.perf_counter()
            times_ms.append((now - start) * 1e3)
            start = now
        return {"input_tokens": input_tokens, "ttft_ms": times_ms[0], "gaps_ms": times_ms[1:], "tokens": tokens}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub name or a folder")
    parser.add_argument("--revision", default="main", help="pin it, or a replay loads today's weights")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", default="float32", choices=["float32", "float16", "bfloat16"])
    arguments = parser.parse_args()

    start = time.perf_counter()
    engine = Engine(arguments.model, arguments.revision, arguments.device, arguments.dtype)
    facts = {"device": str(engine.model.device), "dtype": arguments.dtype, "can_pace": True, "can_sample": True}
    send({"type": "ready", "protocol": 1, "load_ms": (time.perf_counter() - start) * 1e3, **facts})
    while True:
        send({"type": "done", **engine.time_request(receive())})


if __name__ == "__main__":
    try:
        main()
    except Exception as error:
        send({"type": "error", "message": f"{type(error).__name__}: {error}"})
        sys.exit(1)
