"""Resident memory of all processes around an idle `cat`. Each counts the pages that it shares."""

import os
import subprocess
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..bench import Bench, Failed, cell, table
from ..runners import prefix


def run(bench: Bench) -> None:
    runners = ["bare", "cordon", *bench.peers]
    rows = []
    for files in (10, 100_000):
        project = bench.tree(files)
        cases = {n: partial(resident, prefix(n, bench.root, project), project) for n in runners}
        sizes = bench.medians(cases, runs=5)
        rows.append([f"{files:,} files", *(cell(sizes, n, "bwrap", "MiB") for n in runners)])
    table(["Project", *runners], rows)


def resident(words: list[str], project: Path) -> float:
    pipe = subprocess.PIPE
    with subprocess.Popen([*words, "cat"], cwd=project, stdin=pipe, stdout=pipe, bufsize=0) as cat:
        assert cat.stdin and cat.stdout
        cat.stdin.write(b"ready\n")
        if cat.stdout.readline() != b"ready\n":
            raise Failed("cat did not answer")
        # Processes that only served the start may still be leaving.
        time.sleep(0.1)
        return tree_size(cat.pid)


def tree_size(root: int, without: str = "") -> int:
    processes: dict[int, tuple[int, int]] = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parent = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])
            size = int((folder / "statm").read_text().split()[1])
            counts = (folder / "comm").read_bytes().strip() != without.encode()
            processes[int(folder.name)] = parent, size * counts

    def pages(pid: int) -> int:
        children = (child for child, (parent, _) in processes.items() if parent == pid)
        return processes[pid][1] + sum(map(pages, children))

    return pages(root) * os.sysconf("SC_PAGE_SIZE")
