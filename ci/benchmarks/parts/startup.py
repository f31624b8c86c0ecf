"""The time to run `true`, and its ratio to bubblewrap's. The glob hides `**/.env`."""

from collections.abc import Iterator
from functools import partial

from ..bench import Bench, Failed, cell, seconds, table
from ..runners import WITH_GLOBS, prefix


def run(bench: Bench) -> None:
    runners = ["bare", "cordon", *bench.peers]
    table(["Project", *runners], rows(bench, runners))


def rows(bench: Bench, runners: list[str]) -> Iterator[list[str]]:
    for files in (10, 100_000):
        project = bench.tree(files)
        secret = project / "d0/d0/.env"
        secret.write_text("hidden\n")
        for glob in (None, "**/.env"):
            # Bubblewrap has no globs, and stays as the base.
            chosen = [name for name in runners if not glob or name in [*WITH_GLOBS, "bwrap"]]
            words = {name: prefix(name, bench.root, project, glob) for name in chosen}
            for name in set(chosen) & set(WITH_GLOBS):
                check = f"{'!' if glob else ''} grep -qs hidden {secret}"
                try:
                    seconds([*words[name], "sh", "-c", check], project)
                except Failed:
                    if name == "cordon":
                        raise
                    del words[name]
            cases = {
                name: partial(seconds, [*argv, "true"], project) for name, argv in words.items()
            }
            times = bench.medians(cases, runs=30)
            label = f"{files:,} files{', glob' if glob else ''}"
            yield [label, *(cell(times, n, "bwrap", "ms") if n in chosen else "" for n in runners)]
        secret.unlink()
