"""Time, and the largest process's peak memory, at a usual size and at ten times that."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..bench import Bench, Failed, shell, spent, table
from . import rules, verify


def run(bench: Bench) -> None:
    def row(usual: tuple[str, float, float], large: tuple[str, float, float]) -> list[str]:
        (label, time, peak), (_, ten_time, ten_peak) = usual, large
        return [
            label,
            f"{time * 1e3:,.0f} ms, {peak:.0f} MiB",
            f"{ten_time * 1e3:,.0f} ms ({ten_time / time:.1f}×), {ten_peak:.0f} MiB",
        ]

    usual, large = list(measure(bench, 1)), list(measure(bench, 10))
    table(["Work", "Usual", "Ten times"], map(row, usual, large))


def measure(bench: Bench, factor: int) -> Iterator[tuple[str, float, float]]:
    project = bench.project(f"scale-{factor}")

    def cordon(label: str, *words: str, runs: int = 1) -> tuple[str, float, float]:
        os.sync()
        time, peak, status = sorted(spent(["cordon", *words], project) for _ in range(runs))[
            runs // 2
        ]
        if status != 0:
            raise Failed(f"cordon {words} exited with {status}")
        return label, time, peak

    make_empty_files(project / "tree", 100_000 * factor)
    yield cordon("100,000 files: `run true`", "run", "true", runs=9)
    yield cordon("With a read glob", "run", "--deny-read=**/.env", "true", runs=3)
    yield cordon("`run chmod -R`, on all of them", "run", "chmod", "-R", "+x", "tree")
    yield cordon("`undo` of that", "undo", "--yes")
    shell("test ! -x tree/0/0; rm -r tree", project)

    settings = str(rules.write(bench.root / "scale.json", 1000 * factor))
    yield cordon("1,000 rules: `run true`", "run", "--settings", settings, "true", runs=9)

    log = Path.home() / f".local/state/cordon/audit/{verify.SESSION}.jsonl"
    verify.write(log, verify.EVENTS * factor)
    yield cordon("A million events: `audit verify`", "audit", "verify", str(log))
    yield cordon("`audit list`", "audit", "list", "--session", verify.SESSION)
    log.unlink()


def make_empty_files(top: Path, count: int) -> None:
    for folder in (top / str(n) for n in range(max(1, count // 1000))):
        folder.mkdir(parents=True)
        for n in range(min(count, 1000)):
            os.mknod(f"{folder}/{n}")
