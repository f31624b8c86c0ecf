"""Runs commands in Cordon's sandbox, through `cordon serve --stdio`."""

import os
from collections.abc import Mapping, Sequence

from .command import Chunk, Command, Refusal, Result
from .connection import Connection, CordonError, Json, Refused

__all__ = ["Chunk", "Command", "Cordon", "CordonError", "Refusal", "Refused", "Result"]

Path = str | os.PathLike[str]


class Cordon:
    """One session, in the workspace around `cwd`. `flags` are those of `cordon serve`."""

    def __init__(self, *flags: str, cwd: Path | None = None, program: Path = "cordon") -> None:
        self._connection = Connection([os.fspath(program), "serve", "--stdio", *flags], cwd)
        self.session: str = self.call("initialize", {"version": 1})["session"]

    def __enter__(self) -> "Cordon":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends every command, and returns once the session's changes have been scrubbed."""
        self._connection.close()

    def call(self, method: str, params: Json | None = None) -> Json:
        """Any method of the control protocol."""
        return self._connection.send(method, params or {}).result()

    def run(
        self,
        command: str | Sequence[str],
        *,
        input: str | bytes = b"",
        cwd: Path | None = None,
        env: Mapping[str, str | None] | None = None,
        timeout: float | None = None,
    ) -> Result:
        """Runs a script for bash, or a program and its arguments. `timeout` is in seconds."""
        started = self.start(command, cwd=cwd, env=env, timeout=timeout)
        started.write(input)
        started.end_input()
        return started.wait()

    def start(
        self,
        command: str | Sequence[str],
        *,
        cwd: Path | None = None,
        env: Mapping[str, str | None] | None = None,
        timeout: float | None = None,
        terminal: tuple[int, int] | None = None,
    ) -> Command:
        """Starts one whose input stays open. `terminal` gives it one, of (rows, columns)."""
        params: Json = {"command": command} if isinstance(command, str) else {"argv": list(command)}
        params |= {
            "stream": True,
            "input": True,
            "cwd": None if cwd is None else os.fspath(cwd),
            "env": dict(env or {}),
            "timeoutMs": None if timeout is None else round(timeout * 1000),
            "terminal": terminal and {"rows": terminal[0], "columns": terminal[1]},
        }
        return Command(self._connection, params)
