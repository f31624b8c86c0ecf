"""JSON-RPC with one `cordon serve --stdio`. Any thread may call."""

import contextlib
import itertools
import json
import os
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import IO, Any, cast

Json = dict[str, Any]
Listener = Callable[[str, Json], None]


class CordonError(Exception):
    """A call has failed. `code` is the protocol's, or None if the session has ended."""

    def __init__(self, message: str, code: int | None = None, data: Json | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data or {}


class Refused(CordonError):
    """The policy or a person said no. `data` has `rule` and `source`."""


REFUSED = 4
LONGEST_LINE = 8 << 20


class Connection:
    def __init__(self, argv: Sequence[str], cwd: str | os.PathLike[str] | None) -> None:
        self._process = subprocess.Popen(
            argv, cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._input = cast(IO[bytes], self._process.stdin)
        self._ids = itertools.count(1)
        self._writing = threading.Lock()
        self._state = threading.Lock()
        self._calls: dict[int, tuple[Future[Json], Listener | None]] = {}
        self._commands: dict[int, int] = {}
        self._ending: CordonError | None = None
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, method: str, params: Json, listener: Listener | None = None) -> Future[Json]:
        """`listener` hears the notifications about the command that this call starts."""
        future: Future[Json] = Future()
        number = next(self._ids)
        line = json.dumps(
            {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        ).encode()
        if len(line) >= LONGEST_LINE:
            raise CordonError(f"a request holds {LONGEST_LINE} bytes at most", 3)
        with self._state:
            if self._ending:
                raise self._ending
            self._calls[number] = (future, listener)
        # If Cordon has gone, the reader fails the call.
        with self._writing, contextlib.suppress(BrokenPipeError, ValueError):
            self._input.write(line + b"\n")
            self._input.flush()
        return future

    def close(self) -> None:
        with self._writing, contextlib.suppress(BrokenPipeError):
            self._input.close()
        self._process.wait()

    def _read(self) -> None:
        with cast(IO[bytes], self._process.stdout) as lines:
            for line in lines:
                if line.endswith(b"\n"):
                    self._take(json.loads(line))
        ending = CordonError(
            f"cordon has ended with status {self._process.wait()}; its stderr says why"
        )
        with self._state:
            self._ending = ending
        for future, _ in self._calls.values():
            future.set_exception(ending)

    def _take(self, message: Json) -> None:
        if "method" in message:
            params = message["params"]
            if message["method"] == "command.started":
                self._commands[params["id"]] = params["request"]
            call = self._calls.get(self._commands.get(params.get("id"), 0))
            if message["method"].startswith("command.") and call and call[1]:
                call[1](message["method"], params)
        elif call := self._calls.pop(message["id"], None):
            self._commands = {
                command: n for command, n in self._commands.items() if n != message["id"]
            }
            if error := message.get("error"):
                kind = Refused if error["code"] == REFUSED else CordonError
                call[0].set_exception(kind(error["message"], error["code"], error.get("data")))
            else:
                call[0].set_result(message["result"])
