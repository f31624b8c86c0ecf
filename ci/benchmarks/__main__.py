"""Runs the chosen parts."""

import argparse
import importlib
import os
import pkgutil
import platform
import sys
from pathlib import Path

from . import parts, targets
from .bench import Bench
from .runners import PEERS


def main() -> None:
    names = [module.name for module in pkgutil.iter_modules(parts.__path__)]
    parser = argparse.ArgumentParser(prog="ci/bench")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(names)}")
    parser.add_argument("--runs", type=int, help="repetitions, in place of each part's own number")
    parser.add_argument("--without", default="", metavar="PEER,...", help=", ".join(PEERS))
    parser.add_argument(
        "--targets", action="store_true", help=f"in place of parts: {', '.join(targets.ROWS)}"
    )
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes, for a trial")
    args = parser.parse_intermixed_args()
    if args.targets:
        names = list(targets.ROWS)
    without = {name for name in args.without.split(",") if name}
    if unknown := (set(args.parts) - set(names)) | (without - set(PEERS)):
        parser.error(f"unknown: {', '.join(sorted(unknown))} (see --help)")
    if args.runs is not None and args.runs < 1 or args.shrink < 1:
        parser.error("--runs and --shrink must be at least 1")

    peers = [peer for peer in PEERS if peer not in without]
    bench = Bench(Path.cwd(), args.runs, peers, args.shrink)
    cores = len(os.sched_getaffinity(0))
    machine = f"Linux {platform.release()}, {platform.machine()}, {cores} cores"
    machine += ", with FUSE" if os.access("/dev/fuse", os.W_OK) else ", without FUSE"
    print(f"{machine}, load {os.getloadavg()[0]:.1f} at the start. Medians of interleaved runs.")
    if args.targets:
        sys.exit(not targets.run(bench, args.parts or names, machine))
    for name in args.parts or names:
        part = importlib.import_module(f"{parts.__name__}.{name}")
        print(f"\n## {name.capitalize()}\n\n{part.__doc__}", flush=True)
        part.run(bench)


main()
