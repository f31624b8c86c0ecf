"""The terminal of `cordon agent`: its first frame, its cost while idle, and that of a key.

The first frame is the time from the start until the prompt is drawn, on a terminal that answers
queries at once. Idle time is the processor time of all of a client's threads. A key's cost is the
time until it is drawn, in a resumed conversation that has been shown from its start.
"""

import json
import os
import pty
import select
import signal
import statistics
import termios
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.server import ThreadingHTTPServer
from pathlib import Path

from ..bench import Bench, Failed, cell, seconds, table
from .agent import BASE, CLIENTS, Model, family

KEY = "sk-ant-benchmark-0123456789"
PROMPT = "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT}".encode()
REPLIES = {b"\x1b[c": b"\x1b[?62;22c", b"\x1b[6n": b"\x1b[1;1R"}
IDLE_SECONDS = 5
KEYS = 200


class Screen:
    def __init__(self, pid: int, master: int) -> None:
        self.pid = pid
        self.master = master

    def read(self, patience: float) -> bytes:
        """Nothing if nothing comes in time."""
        if not select.select([self.master], [], [], patience)[0]:
            return b""
        drawn = os.read(self.master, 1 << 16)
        for query, reply in REPLIES.items():
            if query in drawn:
                os.write(self.master, reply)
        return drawn

    def wait_for(self, text: bytes) -> None:
        seen = b""
        with suppress(OSError):
            while drawn := self.read(120):
                seen = seen[-1000:] + drawn
                if text in seen:
                    return
        raise Failed(f"{text!r} was not drawn: {seen[-1000:]!r}")

    def rest(self, time_span: float) -> None:
        end = time.monotonic() + time_span
        while (left := end - time.monotonic()) > 0:
            self.read(left)


@contextmanager
def opened(argv: list[str], project: Path) -> Iterator[Screen]:
    pid, master = pty.fork()
    if pid == 0:
        try:
            termios.tcsetwinsize(0, (50, 200))
            os.chdir(project)
            os.execvp(argv[0], argv)
        finally:
            os._exit(127)
    try:
        yield Screen(pid, master)
    finally:
        os.kill(pid, signal.SIGTERM)
        with suppress(OSError):
            while os.read(master, 1 << 16):
                pass
        os.close(master)
        os.waitpid(pid, 0)


def first_frame(argv: list[str], project: Path) -> float:
    began = time.perf_counter()
    with opened(argv, project) as screen:
        screen.wait_for(PROMPT)
        return time.perf_counter() - began


def processor_time(pid: int) -> float:
    total = 0
    for process in family(pid):
        for thread in Path(f"/proc/{process}/task").glob("*/schedstat"):
            with suppress(OSError):
                total += int(thread.read_text().split()[0])
    return total / 1e9


def idle(argv: list[str], project: Path) -> float:
    with opened(argv, project) as screen:
        screen.wait_for(PROMPT)
        screen.rest(IDLE_SECONDS)
        before = processor_time(screen.pid)
        screen.rest(IDLE_SECONDS)
        return max(0, processor_time(screen.pid) - before)


def conversation(project: Path, messages: int) -> str:
    """Starts a real one, adds this many messages to its transcript, and gives its id."""
    name = str(uuid.uuid4())
    seconds(["cordon", "agent", "-p", "go", "--session-id", name, "--allowedTools=Bash"], project)
    (transcript,) = (Path.home() / ".local/state/cordon").glob(f"**/transcripts/{name}.jsonl")
    with transcript.open("a") as file:
        for left in reversed(range(messages)):
            role = "user" if left % 2 else "assistant"
            text = f"**Then** {left}left."
            stamp = {"v": 1, "time": "2026-01-01T00:00:00Z"}
            if role == "user":
                turn = {"type": "turn", "uuid": str(uuid.uuid4()), "prompt": text}
                print(json.dumps(stamp | turn), file=file)
            message = {"role": role, "content": [{"type": "text", "text": text}]}
            print(json.dumps(stamp | {"type": role, "message": message}), file=file)
    return name


def keystroke(name: str, project: Path) -> float:
    with opened(["cordon", "agent", "--resume", name], project) as screen:
        screen.wait_for(b" 0left.")
        screen.rest(0.5)
        times = []
        for count in range(1, KEYS + 1):
            began = time.perf_counter()
            os.write(screen.master, b"x" if count % 2 else b"\x7f")
            screen.wait_for(b"\x1b[?2026l")
            times.append(time.perf_counter() - began)
        return statistics.median(times)


def run(bench: Bench) -> None:
    project, usual = bench.tree(10), os.environ.copy()
    settled = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [KEY[-20:]]},
        "projects": {str(project): {"hasTrustDialogAccepted": True}},
    }
    (Path.home() / ".claude.json").write_text(json.dumps(settled))
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ.update(
            TERM="xterm-256color",
            ANTHROPIC_API_KEY=KEY,
            ANTHROPIC_BASE_URL=f"http://127.0.0.1:{server.server_port}",
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        )
        try:
            measure(bench, project)
        finally:
            server.shutdown()
            os.environ.clear()
            os.environ.update(usual)


def measure(bench: Bench, project: Path) -> None:
    rows = []
    for label, take, runs in [
        ("First frame", first_frame, 9),
        (f"Idle, {IDLE_SECONDS} s", idle, 1),
    ]:
        figures = bench.medians({n: partial(take, a, project) for n, a in CLIENTS.items()}, runs)
        rows.append([label, *(cell(figures, name, BASE, "ms") for name in CLIENTS)])
    table(["Terminal", *CLIENTS], rows)

    sizes = {f"After {size:,} messages": size for size in (10, bench.size(10_000))}
    cases = {n: partial(keystroke, conversation(project, s), project) for n, s in sizes.items()}
    micros = {name: figure * 1e6 for name, figure in bench.medians(cases, runs=3).items()}
    table(
        ["cordon", *sizes], [["A key", *(cell(micros, n, next(iter(sizes)), "µs") for n in sizes)]]
    )
