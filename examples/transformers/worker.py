"""Gates `model.generate` of a causal language model. Its argument is the model's hub name or folder."""

import sys

import torch
from latency_gate import OnToken, Request, serve
from transformers import AutoModelForCausalLM

model = AutoModelForCausalLM.from_pretrained(sys.argv[1]).to("cuda" if torch.cuda.is_available() else "cpu")


def generate(request: Request, on_token: OnToken) -> None:
    def after_each_token(ids: torch.Tensor, _scores: object) -> bool:
        on_token(ids[0, -1])
        return False

    options: dict[str, object] = {"do_sample": False}
    if drawn := request.sampling:
        torch.manual_seed(drawn.seed)
        options = {"do_sample": True, "temperature": drawn.temperature, "top_p": drawn.top_p, "top_k": drawn.top_k}
    prompt, length = torch.tensor([request.tokens], device=model.device), request.output_tokens
    model.generate(
        prompt, min_new_tokens=length, max_new_tokens=length, stopping_criteria=[after_each_token], **options
    )


serve(generate, device=model.device, dtype=model.dtype)
