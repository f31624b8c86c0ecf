"""`true` in a live session that hides `**/.env`, from request to result, beside bubblewrap."""

import time
from collections.abc import Callable
from functools import partial

from ..bench import Bench, cell, seconds, table
from ..live import session
from ..runners import prefix


def run(bench: Bench) -> None:
    rows = []
    for files in (10, 100_000):
        project = bench.tree(files)
        secret = project / "d0/d0/.env"
        secret.write_text("hidden\n")
        with session(bench.root, project, "--deny-read=**/.env") as live:
            live(["sh", "-c", f"! grep -qs hidden {secret}"])
            commands = {
                "cordon": partial(live, ["true"]),
                "bwrap": partial(seconds, [*prefix("bwrap", bench.root, project), "true"], project),
            }
            for label, pace in [("after a pause", paused), ("back to back", in_a_row)]:
                cases = {name: partial(pace, command) for name, command in commands.items()}
                times = bench.medians(cases, runs=30)
                cells = (cell(times, name, "bwrap", "ms") for name in commands)
                rows.append([f"{files:,} files, {label}", *cells])
        secret.unlink()
    table(["Project", "cordon", "bwrap"], rows)


def paused(command: Callable[[], float]) -> float:
    """As between a model's turns. The next sandbox is made meanwhile."""
    time.sleep(0.03)
    return command()


def in_a_row(command: Callable[[], float]) -> float:
    return sum(command() for _ in range(20)) / 20
