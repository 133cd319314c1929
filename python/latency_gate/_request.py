"""What an engine is asked for."""

from dataclasses import dataclass

from ._link import Message, WorkerError


@dataclass(frozen=True)
class Sampling:
    """A scenario's `sampling`, with one request's seed, which is the same on all sides."""

    temperature: float
    seed: int
    top_p: float | None = None
    top_k: int | None = None


class Request:
    """One request. It can go to any thread."""

    def __init__(self, run: Message) -> None:
        self._run = run
        self._ids: list[int] | None = run["prompt"].get("tokens")
        self._input_tokens = None if self._ids is None else len(self._ids)
        self._read: set[str] = set()
        self._answer: list[str] = []

    @property
    def tokens(self) -> list[int] | None:
        """The prompt as token ids, or `None` where the scenario's prompts come from a file."""
        if self._ids is not None:
            self._read.add("tokens")
        return self._ids

    @property
    def text(self) -> str:
        """The prompt as text. A synthetic one is plain English of about as many tokens."""
        self._read.add("text")
        text: str = self._run["prompt"].get("text", self._run.get("as_text", ""))
        return text

    @property
    def output_tokens(self) -> int:
        """How many tokens to produce, whether or not one of them ends the sequence."""
        count: int = self._run["output_tokens"]
        return max(count, 1)

    @property
    def sampling(self) -> Sampling | None:
        """`None` asks for the likeliest token. A request to sample fails unless this is read."""
        self._read.add("sampling")
        asked = self._run.get("sampling")
        return Sampling(asked["temperature"], asked["seed"], asked.get("top_p"), asked.get("top_k")) if asked else None

    @property
    def batch_size(self) -> int:
        """How many copies of the prompt to decode together. A request for several fails unless this is read."""
        self._read.add("batch_size")
        size: int = self._run["batch_size"]
        return size

    @property
    def conversation(self) -> int | None:
        """The one that it opens or continues, for an engine that `keeps_cache`. The prompt is always whole."""
        return self._run.get("conversation")

    def set_input_tokens(self, count: int) -> None:
        """Tells the report how many tokens `text` became. Optional."""
        self._input_tokens = int(count)

    def add_to_answer(self, piece: str) -> None:
        """Adds to the answer's text, before the piece's id is given to `on_token`. Optional."""
        self._answer.append(piece)

    def _outcome(self) -> Message:
        """Its part of the `done` message. Unless it was heeded, something else was timed than the scenario says."""
        if not self._read & {"tokens", "text"}:
            ways = "`request.text`" if self._ids is None else "`request.tokens` or `request.text`"
            raise WorkerError(f"`generate` ignores the prompt: pass on {ways}")
        if self._run.get("sampling") and "sampling" not in self._read:
            raise WorkerError("`generate` cannot sample: pass on `request.sampling`, or remove `sampling`")
        if self._run["batch_size"] > 1 and "batch_size" not in self._read:
            raise WorkerError("`generate` has no batches: pass on `request.batch_size`, or remove `batch_size`")
        return {
            "id": self._run.get("id"),
            "input_tokens": self._input_tokens,
            "text": "".join(self._answer),
            "read_as_text": self._ids is not None and "tokens" not in self._read,
        }
