"""CONNECT tunnels to a server on loopback, and their ratio to a direct connection."""

import socket
import subprocess
import threading
from functools import partial
from pathlib import Path

from ..bench import Bench, Failed, cell, table
from ..runners import prefix
from .memory import tree_size

CLIENT = Path(__file__).parent.parent / "tunnels.py"
BLOCK = bytes(1 << 20)
TUNNELS = 1000


def start_server() -> int:
    server = socket.create_server(("127.0.0.1", 0), backlog=4096)
    threading.Thread(target=serve, args=[server], daemon=True).start()
    return int(server.getsockname()[1])


def runners(bench: Bench) -> list[str]:
    """Those that have a proxy, and the direct connection."""
    return ["bare", "cordon", *(peer for peer in bench.peers if peer == "srt")]


def client(bench: Bench, port: int, runner: str, task: str) -> list[str]:
    words = prefix(runner, bench.root, bench.tree(10), host=f"127.0.0.1:{port}")
    return [*words, "/usr/bin/python3", str(CLIENT), task, str(port)]


def figure(bench: Bench, port: int, runner: str, task: str) -> float:
    argv = client(bench, port, runner, task)
    done = subprocess.run(argv, cwd=bench.tree(10), capture_output=True, check=False)
    if done.returncode != 0:
        raise Failed(done.stderr.decode()[-400:])
    return float(done.stdout)


def run(bench: Bench) -> None:
    port, project, names = start_server(), bench.tree(10), runners(bench)

    def memory(runner: str) -> float:
        pipe = subprocess.PIPE
        with subprocess.Popen(
            client(bench, port, runner, "hold"), cwd=project, stdin=pipe, stdout=pipe
        ) as held:
            assert held.stdout
            if held.stdout.readline() != f"{TUNNELS}\n".encode():
                raise Failed("the tunnels did not open")
            return tree_size(held.pid, without="python3")

    rows = []
    for label, unit, measure in [
        ("Throughput", "MiB/s", partial(figure, bench, port, task="download")),
        ("A new connection", "µs", partial(figure, bench, port, task="connect")),
    ]:
        figures = bench.medians({name: partial(measure, name) for name in names}, runs=7)
        rows.append([label, *(cell(figures, name, "bare", unit) for name in names)])
    sizes = bench.medians({name: partial(memory, name) for name in names[1:]}, runs=3)
    label = f"Memory with {TUNNELS:,} tunnels, the client aside"
    rows.append([label, "", *(cell(sizes, name, "", "MiB") for name in names[1:])])
    table(["", "direct", *names[1:]], rows)


def serve(server: socket.socket) -> None:
    """`d` gets a gibibyte, and any other byte comes back. Only after `e` does the server close."""
    held: list[socket.socket] = []
    while True:
        connection, _ = server.accept()
        asked = connection.recv(1)
        for _ in range(1024 if asked == b"d" else 0):
            connection.sendall(BLOCK)
        connection.sendall(asked)
        if asked != b"e":
            held = [*held[-TUNNELS:], connection]
        else:
            connection.close()
