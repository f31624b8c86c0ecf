"""A run that makes some files and plants a repository, scrub included, in two sizes of tree."""

from functools import partial
from pathlib import Path

from ..bench import Bench, cell, seconds, shell, table
from ..runners import prefix

PLANT = """
mkdir -p new/r/objects new/r/refs
echo 'ref: refs/heads/main' > new/r/HEAD
printf '[core]\\npager = less\\n' > new/r/config
"""
SIZES = {"1,000 files": 1000, "100,000 files": 100_000}


def run(bench: Bench) -> None:
    projects = {label: bench.project(f"scrub-{files}", files) for label, files in SIZES.items()}
    for project in projects.values():
        shell("git add -A; git commit -qm Start", project)

    def row(changes: int) -> list[str]:
        cases = {label: partial(time, bench, path, changes) for label, path in projects.items()}
        times = bench.medians(cases, runs=15)
        return [f"{changes:,}", *(cell(times, label, "1,000 files", "ms") for label in SIZES)]

    table(["Files made", *SIZES], (row(changes) for changes in (10, 1000, 10_000)))


def time(bench: Bench, project: Path, changes: int) -> float:
    script = f"{PLANT}cd new; seq {changes} | xargs touch"
    elapsed = seconds([*prefix("cordon", bench.root, project), "sh", "-ec", script], project)
    shell("test -e new/r/HEAD; test ! -e new/r/config; rm -r new", project)
    return elapsed
