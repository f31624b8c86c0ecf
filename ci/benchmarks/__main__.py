"""Runs the chosen parts."""

import argparse
import importlib
import os
import pkgutil
import platform
from pathlib import Path

from . import parts
from .bench import Bench
from .runners import PEERS


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(parts.__path__)]
    parser = argparse.ArgumentParser(prog="ci/bench")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(names)}")
    parser.add_argument("--runs", type=int, help="repetitions, in place of each part's own number")
    parser.add_argument("--without", default="", metavar="PEER,...", help=", ".join(PEERS))
    args = parser.parse_args()
    without = {name for name in args.without.split(",") if name}
    if unknown := (set(args.parts) - set(names)) | (without - set(PEERS)):
        parser.error(f"unknown: {', '.join(sorted(unknown))} (see --help)")
    if args.runs is not None and args.runs < 1:
        parser.error("--runs must be at least 1")

    bench = Bench(Path.cwd(), args.runs, [peer for peer in PEERS if peer not in without])
    print(
        f"Linux {platform.release()}, {platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"load {os.getloadavg()[0]:.1f} at the start. Medians of interleaved runs."
    )
    for name in args.parts or names:
        part = importlib.import_module(f"{parts.__name__}.{name}")
        print(f"\n## {name.capitalize()}\n\n{part.__doc__}", flush=True)
        part.run(bench)


main()
