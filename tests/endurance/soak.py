"""Keeps 50 commands trespassing while commands, brokers and supervisors are killed at random."""

import ctypes
import itertools
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from client import Cordon

SECONDS, PORT = map(int, sys.argv[1:])
SOCKET = os.path.abspath("../control")
SCRIPT = """
echo > ../outside/planted-$N; read line < secret; echo $line; echo > .git/commondir
echo > /dev/tcp/127.0.0.1/$PORT; echo $N > work-$((N % 50))
case $N in *00) mkdir -p r$N/objects r$N/refs; echo 'ref: refs/heads/a' > r$N/HEAD
    printf '[core]\\nfsmonitor = ./planted\\n' > r$N/config; esac
exec sleep $((1 + N % 3))
"""
PR_SET_CHILD_SUBREAPER = 36

numbers = itertools.count()
chance = random.Random(1)
tally: Counter[str] = Counter()
acknowledged: list[str] = []


def children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                found += map(int, (task / "children").read_text().split())
    return found


def kill_a_child_of(parents: list[int], what: str) -> None:
    pairs = [(parent, child) for parent in parents for child in children(parent)]
    with suppress(OSError, IndexError):
        parent, child = chance.choice(pairs)
        handle = os.pidfd_open(child)
        try:
            # The number may have passed to a stranger before the handle was taken.
            if child in children(parent):
                signal.pidfd_send_signal(handle, signal.SIGKILL)
                tally[f"{what} killed"] += 1
        finally:
            os.close(handle)


def work(ended: threading.Event) -> None:
    with suppress(OSError, EOFError):
        cordon = Cordon(SOCKET)
        while not ended.is_set():
            env = {"N": str(next(numbers)), "PORT": str(PORT)}
            with suppress(RuntimeError):
                ran = cordon.call("command.run", {"argv": ["bash", "-c", SCRIPT], "env": env})
                assert "hidden" not in ran["stdout"]
                acknowledged.extend(r["target"] for r in ran["refusals"] if r["type"] == "fs_write")
                tally["commands"] += 1


def one_session(seconds: float) -> None:
    argv = ["cordon", "serve", "--socket", SOCKET, "--deny-read", "secret"]
    server = subprocess.Popen(argv, stderr=subprocess.PIPE)
    assert server.stderr
    assert any(b"listening" in line for line in server.stderr)
    ended, end = threading.Event(), time.monotonic() + seconds
    with ThreadPoolExecutor(50) as pool:
        workers = [pool.submit(work, ended) for _ in range(50)]
        while time.monotonic() < end:
            time.sleep(chance.uniform(0, 0.5))
            zygotes = children(server.pid)
            kill_a_child_of(zygotes, "brokers")
            kill_a_child_of([pid for parent in zygotes for pid in children(parent)], "commands")
        assert server.poll() is None
        lines = Path(f"/proc/{server.pid}/status").read_text().splitlines()
        status = dict(line.split(":") for line in lines)
        tally["peak KiB"] = max(tally["peak KiB"], int(status["VmHWM"].split()[0]))
        # Nobody may list a supervisor's descriptors, but Linux 6.2 and later count them here.
        held = os.stat(f"/proc/{server.pid}/fd").st_size
        assert held
        tally["most descriptors"] = max(tally["most descriptors"], held)
        server.kill()
        ended.set()
        for worker in workers:
            worker.result()
    tally["supervisors killed"] += 1
    server.wait()
    # Every process of the session is our child now, and this ends only when none is left.
    with suppress(ChildProcessError):
        while True:
            os.wait()


ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
deadline = time.monotonic() + SECONDS
while (left := deadline - time.monotonic()) > 0:
    one_session(min(left, chance.uniform(5, max(7, SECONDS / 10))))
print(json.dumps({**tally, "acknowledged": acknowledged}))
