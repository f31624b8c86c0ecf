"""A command that runs, and its result."""

import base64
import threading
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from .connection import Connection, CordonError, Json

NOT_FOUND = 5
PIECE = 1 << 20
# Of input that the command has not read. Cordon takes four times as much.
WINDOW = 4 << 20


@dataclass(frozen=True)
class Refusal:
    type: str
    target: str | None
    rule: str
    source: str
    count: int


@dataclass(frozen=True)
class Result:
    status: int
    stdout: str
    stderr: str
    timed_out: bool
    refusals: list[Refusal]
    explanation: str
    """The refusals, worded for a model."""


@dataclass(frozen=True)
class Chunk:
    stream: Literal["stdout", "stderr"]
    data: bytes


class Command:
    """Iterate over it for the output as it comes. The result gets what is left."""

    def __init__(self, connection: Connection, params: Json) -> None:
        self._connection = connection
        self._changed = threading.Condition()
        self._chunks: deque[Chunk] = deque()
        self._id: int | None = None
        self._sent = self._taken = 0
        self._result = connection.send("command.run", params, self._hear)
        self._result.add_done_callback(lambda _: self._hear("", {}))
        with self._changed:
            self._changed.wait_for(lambda: self._id is not None or self._result.done())
        if self._id is None:
            self._result.result()

    def _hear(self, method: str, params: Json) -> None:
        with self._changed:
            if method == "command.started":
                self._id = params["id"]
            elif method == "command.data":
                self._chunks.append(Chunk(params["stream"], base64.b64decode(params["data"])))
            elif method == "command.taken":
                self._taken = params["bytes"]
            self._changed.notify_all()

    def __iter__(self) -> Iterator[Chunk]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._chunks or self._result.done())
                if not self._chunks:
                    return
                chunk = self._chunks.popleft()
            yield chunk

    def write(self, data: str | bytes) -> None:
        """Waits while the command is far behind. Input for a command that has ended is dropped."""
        data = data.encode() if isinstance(data, str) else data
        for start in range(0, len(data), PIECE):
            piece = data[start : start + PIECE]
            with self._changed:
                self._changed.wait_for(
                    lambda: self._sent - self._taken < WINDOW or self._result.done()
                )
                self._sent += len(piece)
            self._call("command.input", {"data": base64.b64encode(piece).decode()})

    def end_input(self) -> None:
        self._call("command.input", {"end": True})

    def resize(self, rows: int, columns: int) -> None:
        self._call("command.resize", {"rows": rows, "columns": columns})

    def signal(self, number: int = 15) -> None:
        """9 kills all that the command has started."""
        self._call("command.signal", {"signal": number})

    def wait(self) -> Result:
        ran, chunks = self._result.result(), list(self)
        stdout, stderr = (
            b"".join(it.data for it in chunks if it.stream == name) for name in ("stdout", "stderr")
        )
        return Result(
            status=ran["status"],
            stdout=stdout.decode(errors="replace"),
            stderr=stderr.decode(errors="replace"),
            timed_out=ran["timedOut"],
            refusals=[
                Refusal(it["type"], it["target"], it["rule"], it["source"], it["count"])
                for it in ran["refusals"]
            ],
            explanation=ran.get("explanation", ""),
        )

    def _call(self, method: str, params: Json) -> None:
        try:
            self._connection.send(method, {"id": self._id, **params}).result()
        except CordonError as error:
            if error.code != NOT_FOUND:
                raise
