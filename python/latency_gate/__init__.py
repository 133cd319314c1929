"""Makes an engine measurable by `cargo latency-gate`.

Load the engine, and hand its own loop to `serve`:

    from latency_gate import OnToken, Request, serve

    engine = Engine.load("model")

    def generate(request: Request, on_token: OnToken) -> None:
        for token in engine.stream(request.tokens, request.output_tokens, request.sampling):
            on_token(token)

    serve(generate, device="cpu")
"""

from ._phases import phase
from ._request import Request, Sampling
from ._serve import Generate, serve, serve_async
from ._stopwatch import OnToken

__all__ = ["Generate", "OnToken", "Request", "Sampling", "phase", "serve", "serve_async"]
