"""A running `cordon serve`."""

import json
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .bench import Failed


@contextmanager
def session(root: Path, project: Path, *flags: str) -> Iterator[Callable[[list[str]], float]]:
    """Gives a function that runs a command, and returns the time from request to result."""
    path = str(root / "control")
    argv = ["cordon", "serve", "--socket", path, *flags]
    with (
        subprocess.Popen(argv, cwd=project, stderr=subprocess.PIPE) as server,
        socket.socket(socket.AF_UNIX) as stream,
    ):
        try:
            assert server.stderr
            if b"listening" not in (said := server.stderr.readline()):
                raise Failed(said.decode())
            stream.connect(path)
            lines = stream.makefile("rb")

            def call(method: str, params: object) -> dict[str, object]:
                request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
                stream.sendall(json.dumps(request).encode() + b"\n")
                answer = next(message for message in map(json.loads, lines) if "id" in message)
                return dict(answer.get("result", answer))

            def seconds(command: list[str]) -> float:
                start = time.perf_counter()
                result = call("command.run", {"argv": command})
                elapsed = time.perf_counter() - start
                if result.get("status") != 0:
                    raise Failed(f"{command}: {result}")
                return elapsed

            call("initialize", {"version": 1})
            yield seconds
        finally:
            server.terminate()
