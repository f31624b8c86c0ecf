"""What every part uses: projects to work in, interleaved measuring, and tables."""

import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from .runners import PEERS

GIT_CONFIG = "[user]\nname = Bench\nemail = bench@example.invalid\n[gc]\nauto = 0\n"


class Failed(Exception):
    """A command failed, or did not do its job. It gets no figure."""


class Bench:
    def __init__(self, root: Path, runs: int | None, peers: list[str], shrink: int) -> None:
        self.root = root
        self.runs = runs
        self.peers = peers
        self.shrink = shrink
        Path.home().mkdir(exist_ok=True)
        (Path.home() / ".gitconfig").write_text(GIT_CONFIG)

    def size(self, full: int) -> int:
        return max(1, full // self.shrink)

    def project(self, name: str, files: int = 0) -> Path:
        """A git repository with this many small, untracked files. It is made on first use."""
        project = self.root / "projects" / name
        if not project.exists():
            project.mkdir(parents=True)
            shell("git init -q -b main", project)
            fill(project, files)
        return project

    def tree(self, files: int) -> Path:
        """A project that parts share. Leave it as it is."""
        return self.project(f"tree-{files}", files)

    def medians(
        self, cases: Mapping[str, Callable[[], float]], runs: int, allowance: float = math.inf
    ) -> dict[str, float]:
        """Measures each case once to warm up, then once in each round, in a shuffled order.

        A case that is named after a peer may fail, and is then left out. One that has taken
        `allowance` seconds stops after three rounds, or at once if a single run takes twice that.
        """
        samples: dict[str, list[float]] = {name: [] for name in cases}
        taken = dict.fromkeys(cases, 0.0)
        order = random.Random(0)
        for _ in range(1 + (self.runs or runs)):
            for name in order.sample(list(samples), len(samples)):
                count, begun = len(samples[name]), time.monotonic()
                if taken[name] > allowance * (1 if count > 3 else 2 * max(count, 1)):
                    continue
                try:
                    samples[name].append(cases[name]())
                except Failed as failure:
                    if name not in PEERS:
                        raise
                    print(f"{name}: {failure}", file=sys.stderr)
                    del samples[name]
                taken[name] += time.monotonic() - begun
        return {name: statistics.median(values[1:] or values) for name, values in samples.items()}


def fill(folder: Path, files: int, owner: str = "This") -> None:
    """Writes small files, a hundred to a folder."""
    for n in range(files):
        parent = folder / f"d{n // 3000}" / f"d{n // 100}"
        if n % 100 == 0:
            parent.mkdir(parents=True)
        (parent / f"f{n}.txt").write_text(f"{owner} is file {n}.\n" * 8)


def shell(script: str, cwd: Path) -> None:
    """Runs a script that prepares or checks something."""
    seconds(["sh", "-ec", script], cwd)


def seconds(argv: Sequence[str], cwd: Path) -> float:
    """The time from a command's start to its exit."""
    os.chdir(cwd)
    with tempfile.TemporaryFile() as errors, open(os.devnull, "r+b") as null:
        stdio = [(os.POSIX_SPAWN_DUP2, f.fileno(), n) for n, f in enumerate([null, null, errors])]
        environment = dict(os.environb)
        start = time.perf_counter()
        pid = os.posix_spawnp(argv[0], list(argv), environment, file_actions=stdio)
        _, status = os.waitpid(pid, 0)
        elapsed = time.perf_counter() - start
        if status != 0:
            errors.seek(0)
            said = errors.read(400).decode(errors="replace").strip()
            raise Failed(f"{subprocess.list2cmdline(argv)} failed: {said}")
    return elapsed


def spent(argv: Sequence[str], cwd: Path) -> tuple[float, float, int]:
    """A command's seconds, the peak MiB of its largest process, and its exit status."""
    with tempfile.NamedTemporaryFile("r") as note:
        # A child of this process would start with this process's own peak.
        timed, null = ["/usr/bin/time", "-qf%M", "-o", note.name, *argv], subprocess.DEVNULL
        start = time.perf_counter()
        status = subprocess.call(timed, cwd=cwd, stdout=null, stderr=null)
        return time.perf_counter() - start, int(note.read()) / 2**10, status


def cell(figures: Mapping[str, float], name: str, base: str, unit: str) -> str:
    """A figure with its ratio to the base. Seconds show as "ms", and bytes as "MiB"."""
    if name not in figures:
        return "fails"
    text = f"{figures[name] * {'ms': 1e3, 'MiB': 2**-20}.get(unit, 1):,.1f} {unit}"
    if name == base or base not in figures:
        return text
    return f"{text} ({figures[name] / figures[base]:.2f}×)"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints a Markdown table, each row as soon as it is measured."""
    print(f"\n| {' | '.join(header)} |\n|---{'|---:' * (len(header) - 1)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
