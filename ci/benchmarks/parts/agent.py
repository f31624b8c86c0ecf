"""Time to the first request, and peak memory, of `cordon agent` and of Claude Code.

Both answer one prompt from a model on loopback, which has them run one command. Memory is the
largest sum over all of a client's processes at one moment: resident (each counts the pages that it
shares) and proportional (they divide those).
"""

import json
import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from ..bench import Bench, Failed, cell, table

CLIENTS = {"Claude Code": ["claude"], "cordon": ["cordon", "agent"]}
BASE = "Claude Code"
COMMAND = "sleep 0.3; echo ran"


class Model(BaseHTTPRequestHandler):
    arrivals: list[float] = []  # noqa: RUF012

    def do_POST(self) -> None:
        self.arrivals.append(time.perf_counter())
        body = self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        for event in reply(has_run=b'"tool_result"' in body):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_: object) -> None:
        pass


def reply(has_run: bool) -> Iterator[dict[str, object]]:
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{has_run}", "role": "assistant", "content": [], "usage": usage}
    block: dict[str, object] = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}
    delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": COMMAND})}
    if has_run:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    stop = {"stop_reason": "end_turn" if has_run else "tool_use"}
    yield {"type": "message_start", "message": {**message, "model": "claude-sonnet-4-6"}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": stop, "usage": usage}
    yield {"type": "message_stop"}


def run(bench: Bench) -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        start = partial(start_client, project=bench.tree(10), port=server.server_port)
        rows = []
        measures: list[tuple[str, Callable[..., float], str]] = [
            ("Time to the first request", first_request, "ms"),
            ("Peak memory, resident", partial(peak, field="Rss:"), "MiB"),
            ("Peak memory, proportional", partial(peak, field="Pss:"), "MiB"),
        ]
        for label, measure, unit in measures:
            cases = {n: partial(measure, partial(start, words)) for n, words in CLIENTS.items()}
            figures = bench.medians(cases, runs=5)
            rows.append([label, *(cell(figures, name, BASE, unit) for name in CLIENTS)])
        server.shutdown()
    table(["Agent", *CLIENTS], rows)


def start_client(words: list[str], project: Path, port: int) -> "subprocess.Popen[bytes]":
    environment = os.environ | {
        "ANTHROPIC_API_KEY": "sk-ant-benchmark-0123456789",
        "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    argv = [*words, "-p", "go", "--output-format=stream-json", "--verbose", "--allowedTools=Bash"]
    null, pipe = subprocess.DEVNULL, subprocess.PIPE
    return subprocess.Popen(argv, cwd=project, env=environment, stdin=null, stdout=pipe)


def finish(client: "subprocess.Popen[bytes]") -> None:
    output, _ = client.communicate(timeout=60)
    if client.returncode != 0 or b'"content":"ran"' not in output:
        raise Failed(f"{client.args!r} did not run the command: {output[-400:]!r}")


def first_request(start: "partial[subprocess.Popen[bytes]]") -> float:
    Model.arrivals.clear()
    began = time.perf_counter()
    finish(start())
    return Model.arrivals[0] - began


def peak(start: "partial[subprocess.Popen[bytes]]", field: str) -> float:
    client, most, deadline = start(), 0, time.monotonic() + 60
    while client.poll() is None and time.monotonic() < deadline:
        most = max(most, sum(size(pid, field) for pid in family(client.pid)))
        time.sleep(0.01)
    finish(client)
    return most


def family(pid: int) -> Iterator[int]:
    yield pid
    with suppress(OSError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            with suppress(OSError):
                for child in children.read_text().split():
                    yield from family(int(child))


def size(pid: int, field: str) -> int:
    """A process that cannot be looked into, such as a broker, counts with all that is resident."""
    for name, label in [("smaps_rollup", field), ("status", "VmRSS:")]:
        with suppress(OSError, ValueError):
            words = Path(f"/proc/{pid}/{name}").read_text().split()
            return int(words[words.index(label) + 1]) * 1024
    return 0
