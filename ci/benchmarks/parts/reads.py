"""Reads at the default level, with FUSE masks that report and with a broker that looks at each."""

import json
import subprocess
from functools import partial
from pathlib import Path

from ..bench import Bench, cell, seconds, table
from ..runners import MASKS
from . import workloads

# In a mount namespace of its own, so that the machine's device stays as it is.
WITHOUT_FUSE = ["bwrap", "--dev-bind", "/", "/", "--dev-bind", "/dev/null", "/dev/fuse", "--"]
IN_THE_WORKSPACE = ["--deny-read=**/.env", MASKS]


def run(bench: Bench) -> None:
    work = workloads.search(bench)
    wrappers = {"the broker looks": WITHOUT_FUSE if Path("/dev/fuse").exists() else []}
    if watching([], work.project).startswith("FUSE"):
        wrappers["masks report"] = []
    assert watching(wrappers["the broker looks"], work.project).startswith("the broker looks")
    names = ["bare", "masks report", "the broker looks"]

    def cells(times: dict[str, float]) -> list[str]:
        return [cell(times, name, "bare", "ms") if name in times else "no FUSE" for name in names]

    def confined(*flags: str) -> dict[str, list[str]]:
        ways = {name: [*words, "cordon", "run", *flags, "--"] for name, words in wrappers.items()}
        return {"bare": [], **ways}

    def search(label: str, *flags: str) -> list[str]:
        cases = {name: partial(work.time, words) for name, words in confined(*flags).items()}
        return [label, *cells(bench.medians(cases, runs=7))]

    def start(label: str, *flags: str) -> list[str]:
        ways = confined(*flags).items()
        cases = {name: partial(seconds, [*words, "true"], work.project) for name, words in ways}
        return [label, *cells(bench.medians(cases, runs=15))]

    rows = [
        search(work.label),
        search("The same with a deny of `**/.env`", *IN_THE_WORKSPACE),
        start("`true`"),
        start("`true`, with a deny of `**/.env`", *IN_THE_WORKSPACE),
        start("`true`, with a deny of `/**/.env`, which no mask serves", "--deny-read=/**/.env"),
    ]
    table(["Workload", *names], rows)
    print("\nThe last column includes a start of bubblewrap, which hides `/dev/fuse`.")


def watching(wrapper: list[str], project: Path) -> str:
    """What `cordon doctor` says watches reads."""
    report = subprocess.check_output([*wrapper, "cordon", "doctor", "--json"], cwd=project)
    return str(json.loads(report)["reads"])
