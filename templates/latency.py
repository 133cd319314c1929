"""The worker that the latency gate measures: your engine's own loop, as your users run it."""

from latency_gate import OnToken, Request, serve


def main() -> None:
    # Load your engine here.

    def generate(request: Request, on_token: OnToken) -> None:
        """Ignores end-of-sequence, and reports exactly `request.output_tokens` tokens. It may be async."""
        # for token in engine.stream(request.tokens, request.output_tokens, request.sampling):  # or `request.text`
        #     on_token(token)
        raise NotImplementedError("the scaffold has no engine yet; call yours here")

    # Name the device that it really runs on.
    # Add `keeps_cache=True` if it keeps its KV cache, and `concurrent=True` if it batches.
    serve(generate, device="cpu")


# Processes that `multiprocessing` spawns import this file again.
if __name__ == "__main__":
    main()
