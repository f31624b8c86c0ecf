"""The figures that Cordon has a target for. They take about ten minutes, and are saved as JSON."""

import json
import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from .bench import Bench, Failed, seconds, shell, spent
from .live import session
from .parts import gateway, memory, replay, scale, verify, workloads
from .parts.session import paused
from .runners import MASKS, prefix

GLOB = "**/.env"
# A case that has taken this many seconds gets no further round.
ALLOWANCE = 6


@dataclass
class Row:
    label: str
    unit: str
    # By runner, or by command. `None` is a failure.
    figures: dict[str, float | None]
    # The figures that the target is for: as multiples of the base, or in the unit if there is none.
    subjects: list[str]
    base: str | None
    target: float
    is_floor: bool = False


def measured(
    bench: Bench, cases: dict[str, Callable[[], float]], runs: int
) -> dict[str, float | None]:
    medians = bench.medians(cases, runs, ALLOWANCE)
    return {name: medians.get(name) for name in cases}


def everyone(bench: Bench) -> list[str]:
    return ["bare", "cordon", *bench.peers]


def workload(make: Callable[[Bench], workloads.Workload], target: float, bench: Bench) -> Row:
    work = make(bench)
    cases: dict[str, Callable[[], float]] = {
        name: partial(work.time, prefix(name, bench.root, work.project, caches=work.caches))
        for name in everyone(bench)
    }
    return Row(work.label, "s", measured(bench, cases, 7), ["cordon"], "bare", target)


@contextmanager
def hiding_session(
    bench: Bench, project: Path, *flags: str
) -> Iterator[Callable[[list[str]], float]]:
    """A live session in which a glob hides a file."""
    secret = project / "d0/d0/.env"
    secret.write_text("hidden\n")
    with ExitStack() as stack:
        stack.callback(secret.unlink)
        live = stack.enter_context(session(bench.root, project, f"--deny-read={GLOB}", *flags))
        live(["sh", "-c", f"! grep -qs hidden {secret}"])
        yield live


def search_in_session(bench: Bench, *flags: str) -> Row:
    work = workloads.search(bench)
    with hiding_session(bench, work.project, *flags) as live:
        argv = ["sh", "-c", work.command]
        cases: dict[str, Callable[[], float]] = {
            "bare": partial(seconds, argv, work.project),
            "cordon session": partial(live, argv),
        }
        figures = measured(bench, cases, 9)
    label = f"{work.label}, `{GLOB}` denied" + (", `masks`" if flags else "")
    return Row(label, "s", figures, ["cordon session"], "bare", 1.15)


def start(bench: Bench) -> Row:
    project = bench.tree(10)
    cases: dict[str, Callable[[], float]] = {
        name: partial(seconds, [*prefix(name, bench.root, project), "true"], project)
        for name in everyone(bench)
    }
    return Row("Starting `true`", "s", measured(bench, cases, 50), ["cordon"], "bwrap", 1.25)


def start_in_session(bench: Bench) -> Row:
    project = bench.tree(bench.size(100_000))
    bwrap = partial(seconds, [*prefix("bwrap", bench.root, project), "true"], project)
    with hiding_session(bench, project) as live:
        cases: dict[str, Callable[[], float]] = {
            "cordon session": partial(paused, partial(live, ["true"])),
            "bwrap": partial(paused, bwrap),
        }
        figures = measured(bench, cases, 50)
    return Row(f"Starting `true`, `{GLOB}` denied", "s", figures, ["cordon session"], "bwrap", 0.5)


def agent_commands(bench: Bench) -> Row:
    label, cases = replay.cases(bench)
    return Row(label, "s", measured(bench, cases, 3), ["cordon session"], "bare", 1.2)


def resident(bench: Bench) -> Row:
    project = bench.tree(10)

    def mebibytes(name: str) -> float:
        return memory.resident(prefix(name, bench.root, project), project) / 2**20

    figures = measured(bench, {name: partial(mebibytes, name) for name in everyone(bench)}, 3)
    return Row("Memory around an idle command", "MiB", figures, ["cordon"], None, 10)


def million(bench: Bench) -> Row:
    project, count = bench.project("million"), bench.size(1_000_000)
    scale.make_empty_files(project / "tree", count)
    figures: dict[str, float | None] = {}
    for words, check in [
        (["run", "chmod", "-R", "+x", "tree"], "test -x tree/0/0"),
        (["changes"], ":"),
        (["undo", "--yes"], "test -e tree/0/0; test ! -x tree/0/0"),
    ]:
        elapsed, figures[f"cordon {words[0]}"], status = spent(["cordon", *words], project)
        if status != 0:
            raise Failed(f"cordon {words} exited with {status}")
        shell(check, project)
        print(f"cordon {words[0]} took {elapsed:.0f} s", file=sys.stderr)
    return Row(f"Memory for {count:,} changed files", "MiB", figures, list(figures), None, 128)


def tunnel(bench: Bench) -> Row:
    port = gateway.start_server()
    cases: dict[str, Callable[[], float]] = {
        name: partial(gateway.figure, bench, port, name, "download")
        for name in gateway.runners(bench)
    }
    figures = measured(bench, cases, 9)
    return Row("A download through a tunnel", "MiB/s", figures, ["cordon"], "bare", 0.85, True)


def audit_list(bench: Bench) -> Row:
    log, count = bench.root / f"{verify.SESSION}.jsonl", bench.size(verify.EVENTS)
    verify.write(log, count)
    shell(f"test $(cordon audit list {log} | grep -c fs_write) = {count}", bench.root)
    cases: dict[str, Callable[[], float]] = {
        f"cordon audit {verb}": partial(seconds, ["cordon", "audit", verb, str(log)], bench.root)
        for verb in ("verify", "list")
    }
    figures = measured(bench, cases, 5)
    log.unlink()
    label = f"Listing {count:,} events"
    return Row(label, "s", figures, ["cordon audit list"], "cordon audit verify", 1)


# The rows that leave the most for the disk to do come last.
ROWS: dict[str, Callable[[Bench], Row]] = {
    "start": start,
    "start-session": start_in_session,
    "rg": partial(workload, workloads.search, 1.15),
    "rg-session": search_in_session,
    "rg-session-masks": lambda bench: search_in_session(bench, MASKS),
    "replay": agent_commands,
    "make": partial(workload, workloads.make, 1.1),
    "tar": partial(workload, workloads.extract_and_remove, 2.5),
    "checkout": partial(workload, workloads.checkout, 2),
    "uv": partial(workload, workloads.uv, 2),
    "pnpm": partial(workload, workloads.pnpm, 2),
    "tunnel": tunnel,
    "audit": audit_list,
    "memory": resident,
    "million": million,
}


def run(bench: Bench, names: list[str], machine: str) -> bool:
    """Saves each row as soon as it is measured. Says whether all could be."""
    rows = {}
    for name in names:
        os.sync()
        begun = time.monotonic()
        try:
            row = ROWS[name](bench)
        except Exception:
            traceback.print_exc()
            continue
        print(f"{name} ({time.monotonic() - begun:.0f} s): {row.figures}", flush=True)
        rows[name] = {**asdict(row), "machine": machine}
        results = {"v": 1, "order": list(ROWS), "rows": rows}
        (bench.root / "results.json").write_text(json.dumps(results))
    if failed := [name for name in names if name not in rows]:
        print(f"These failed, and have no figure: {' '.join(failed)}", file=sys.stderr)
    return not failed
