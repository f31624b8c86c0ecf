"""Work in a draft against the same work without one, and what reviewing and applying it costs."""

import os
import shlex
from functools import partial
from pathlib import Path

from ..bench import Bench, cell, fill, seconds, shell, table

RUN = ["cordon", "run", "--"]
IN_DRAFT = ["cordon", "run", "--draft", "bench", "--"]
DROP = "cordon draft drop --yes bench"
UNPACK = "tar -xf files.tar && test -s out/d3/d99/f9999.txt && rm -r out"


def run(bench: Bench) -> None:
    table(["Work", "Bare", "`cordon run`", "In a draft"], [start_up(bench), unpack(bench)])
    sizes = [(1000, 100), (100_000, 100), (100_000, 1000)]
    table(["Tree", "Changes", "`diff`", "`apply`"], (review(bench, *size) for size in sizes))


def start_up(bench: Bench) -> list[str]:
    project = bench.tree(100_000)
    runners = {"run": RUN, "draft": IN_DRAFT}
    cases = {name: partial(seconds, [*words, "true"], project) for name, words in runners.items()}
    times = bench.medians(cases, runs=30)
    shell(DROP, project)
    return ["`true`, 100,000 files", "", *(cell(times, name, "run", "ms") for name in runners)]


def unpack(bench: Bench) -> list[str]:
    project = bench.project("draft-archive")
    fill(project / "out", 10_000)
    shell("tar -cf files.tar out; rm -r out", project)

    def time(words: list[str]) -> float:
        # One run's writes must not be flushed on the next one's time.
        os.sync()
        return seconds([*words, "sh", "-c", UNPACK], project)

    runners: dict[str, list[str]] = {"bare": [], "run": RUN, "draft": IN_DRAFT}
    times = bench.medians({name: partial(time, words) for name, words in runners.items()}, runs=7)
    shell(DROP, project)
    label = "`tar x` and `rm -r`, 10,000 files"
    return [label, *(cell(times, name, "bare", "ms") for name in runners)]


def review(bench: Bench, files: int, changes: int) -> list[str]:
    """The draft adds a line to each of this many files."""
    project = bench.tree(files)
    names = [f"d{n // 3000}/d{n // 100}/f{n}.txt" for n in range(0, files, files // changes)]
    change = f"for name in {' '.join(names)}; do echo changed >> $name; done"

    def diff() -> float:
        shell(shlex.join([*IN_DRAFT, "sh", "-c", change]), project)
        elapsed = seconds(["cordon", "draft", "diff", "bench"], project)
        shell(f"test $(cordon draft diff bench | grep -c ^+changed) = {changes}; {DROP}", project)
        return elapsed

    def apply() -> float:
        originals = {name: (project / name).read_text() for name in names}
        shell(shlex.join([*IN_DRAFT, "sh", "-c", change]), project)
        os.sync()
        elapsed = seconds(["cordon", "draft", "apply", "--yes", "bench"], project)
        shell(f"test $(cat {' '.join(names)} | grep -c ^changed) = {changes}", project)
        restore(project, originals)
        return elapsed

    times = bench.medians({"diff": diff, "apply": apply}, runs=5)
    figures = (cell(times, name, name, "ms") for name in ("diff", "apply"))
    return [f"{files:,} files", f"{changes:,} files", *figures]


def restore(project: Path, originals: dict[str, str]) -> None:
    """Other parts share the tree."""
    for name, text in originals.items():
        (project / name).write_text(text)
