"""The worker's end of the pipes to the gate."""

import json
import os
import sys
import threading
from typing import Any

VERSION = 1
VERSION_VARIABLE = "LATENCY_GATE_PROTOCOL"
MARKER = "@latency-gate "

Message = dict[str, Any]


class WorkerError(Exception):
    """The engine did other work than it was asked for."""


class Link:
    """Any thread may use it, since any thread may wait for a token's turn."""

    def __init__(self) -> None:
        # Unbuffered, since Python cannot exit while a thread waits in a buffered read.
        self._input = open(os.dup(0), "rb", buffering=0)
        self._unread = bytearray()
        self._output = open(os.dup(1), "wb")
        self._writing = threading.Lock()
        # Prints go to the log from here on, so that none can land inside a long message.
        sys.stdout.flush()
        os.dup2(2, 1)
        # Nor may the engine or its children read the gate's messages.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def send(self, kind: str, **fields: object) -> None:
        line = f"{MARKER}{json.dumps({'type': kind, **fields}, ensure_ascii=False)}\n"
        with self._writing:
            self._output.write(line.encode(errors="replace"))
            self._output.flush()

    def receive(self) -> Message | None:
        """`None` once the gate is done."""
        while b"\n" not in self._unread:
            if not (more := self._input.read(1 << 16)):
                return None
            self._unread += more
        line, _, self._unread = self._unread.partition(b"\n")
        message: Message = json.loads(line)
        return message

    def wait_for_turn(self) -> None:
        self.send("waiting")
        if self.receive() is None:
            raise WorkerError("the gate left in the middle of a request")
