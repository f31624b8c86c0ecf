"""Memory of `cordon agent --server` with 50 live sessions and 200 viewers.

Each session has a turn in which it runs a command, and all four of its viewers read that turn. No
session is stopped. The figure is the sum of PSS over the server's whole process tree, from
/proc/PID/smaps_rollup. The server runs in a user namespace of the benchmark's, so that its
undumpable processes can be measured too. The kernel's own memory is not counted.
"""

import json
import os
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection
from http.server import ThreadingHTTPServer
from pathlib import Path
from typing import BinaryIO

from ..bench import Bench, Failed, table
from .agent import Model, family

SESSIONS = 50
VIEWERS_EACH = 4
TARGET = 1 << 30
PATIENCE = 300


def run(bench: Bench) -> None:
    count, rows = bench.size(SESSIONS), []
    with serve(bench.project("server", files=10)) as (pid, port, token), ExitStack() as stack:

        def measure(label: str) -> int:
            sizes = [size for size in map(proportional, family(pid)) if size]
            rows.append([label, str(len(sizes)), f"{sum(sizes) / 2**20:,.1f} MiB"])
            return sum(sizes)

        empty = measure("No session")
        view_token = token.with_suffix(".view").read_text().strip()
        for _ in range(count):
            path = begin(port, token.read_text().strip())
            for _ in range(VIEWERS_EACH):
                read_turn(stack.enter_context(watch(port, path, view_token)))
        full = measure(f"{count} sessions and {count * VIEWERS_EACH} viewers")
    table(["Server", "Processes", "PSS"], rows)
    print(f"\nEach session adds {(full - empty) / count / 2**20:.1f} MiB.")
    if count == SESSIONS:
        print(f"The target of 1 GiB is {'met' if full < TARGET else 'MISSED'}.")


@contextmanager
def serve(project: Path) -> Iterator[tuple[int, int, Path]]:
    """Gives the server's pid, its port and its token file."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        state = project.with_name(f"server-state-{os.getpid()}")
        environment = os.environ | {
            "ANTHROPIC_API_KEY": "sk-ant-benchmark-0123456789",
            "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{model.server_port}",
            "XDG_STATE_HOME": str(state),
        }
        argv = ["unshare", "--map-current-user", "cordon", "agent", "--server", "--listen=0"]
        argv.append("--allowedTools=Bash")
        pipe = subprocess.PIPE
        with subprocess.Popen(argv, cwd=project, env=environment, stderr=pipe, text=True) as server:
            try:
                said = next((line for line in server.stderr or [] if "listening" in line), None)
                if said is None:
                    raise Failed("the server did not start")
                yield server.pid, int(said.rpartition(":")[2]), state / "cordon/server/token"
            finally:
                server.terminate()
                model.shutdown()


def begin(port: int, token: str) -> str:
    """Makes a session with a prompt, and gives its socket's path."""
    connection = HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
    connection.request(
        "POST", "/sessions", '{"prompt": "go"}', {"Authorization": f"Bearer {token}"}
    )
    session = json.load(connection.getresponse())
    connection.close()
    if "error" in session:
        raise Failed(session["error"])
    return str(session["socket"])


@contextmanager
def watch(port: int, path: str, token: str) -> Iterator[BinaryIO]:
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as stream:
        stream.sendall(
            f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n"
            "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
            "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n".encode()
        )
        with stream.makefile("rb") as frames:
            yield frames


def read_turn(frames: BinaryIO) -> None:
    """The server's frames are not masked, and each ends its line."""
    has_run = False
    for line in frames:
        has_run |= b'"content":"ran' in line
        if b'"type":"result"' in line:
            break
    if not has_run:
        raise Failed("a viewer did not see the command's output")


def proportional(pid: int) -> int:
    """Nothing for a process that has ended. One that cannot be looked into fails the part."""
    with suppress(FileNotFoundError, ProcessLookupError):
        words = Path(f"/proc/{pid}/smaps_rollup").read_text().split()
        return int(words[words.index("Pss:") + 1]) * 1024
    return 0
