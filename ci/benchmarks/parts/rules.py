"""What rules cost: loading all layers in a fresh process, one path decision, and whole commands.

A tenth of the rules are of each of ten shapes, of which seven are about paths.
"""

import json
import shutil
import subprocess
from functools import partial
from pathlib import Path

from ..bench import Bench, Failed, cell, seconds, table

SIZES = (10, 1000, 10_000)
SHAPES = (
    ("permissions.deny", "Read(src/m{}/secret.txt)"),
    ("permissions.deny", "Read(**/*.key{})"),
    ("permissions.deny", "Edit(gen{}/out/**)"),
    ("permissions.deny", "Bash(tool{} push *)"),
    ("permissions.allow", "Bash(tool{} build *)"),
    ("sandbox.filesystem.denyRead", "~/private/d{}"),
    ("sandbox.filesystem.denyWrite", "**/lock{}-*.json"),
    ("sandbox.filesystem.allowRead", "~/private/d{}/public"),
    ("sandbox.filesystem.allowWrite", "~/out/d{}"),
    ("sandbox.network.allowedDomains", "*.host{}.example"),
)
# The first two are hidden at every size.
PATHS = (
    "src/m0/secret.txt",
    "src/lib/server.key0",
    "src/m0/main.rs",
    "gen0/out/b.c",
    "README.md",
    "node_modules/left-pad/lib/index.js",
    "target/debug/deps/libserde-0123456789abcdef.rlib",
    "/usr/lib/python3/dist-packages/pip/__init__.py",
)


def run(bench: Bench) -> None:
    project = bench.project("rules")
    files = {f"{size:,} rules": write(bench.root / f"rules-{size}.json", size) for size in SIZES}
    base = next(iter(files))

    def timed(label: str, figure: int, scale: float, unit: str) -> list[str]:
        if not shutil.which("time-rules"):
            return [label, *("needs `cargo build --example time-rules`" for _ in files)]
        cases = {name: partial(inside, project, file, figure) for name, file in files.items()}
        times = {name: time * scale for name, time in bench.medians(cases, runs=15).items()}
        return [label, *(cell(times, name, base, unit) for name in files)]

    def whole(*words: str) -> list[str]:
        cases = {
            name: partial(seconds, [word.format(file) for word in ("cordon", *words)], project)
            for name, file in files.items()
        }
        times = bench.medians(cases, runs=15)
        label = f"`cordon {' '.join(words).replace('{}', 'FILE')}`"
        return [label, *(cell(times, name, base, "ms") for name in files)]

    rows = [
        timed("Load", 0, 1, "ms"),
        timed("A path decision", 1, 1e9, "ns"),
        whole("run", "--settings", "{}", "true"),
        whole("policy", "check", "{}"),
    ]
    table(["", *files], rows)


def write(file: Path, size: int) -> Path:
    settings: dict[str, list[str]] = {}
    for number in range(size // len(SHAPES)):
        for key, shape in SHAPES:
            settings.setdefault(key, []).append(shape.format(number))
    file.write_text(json.dumps(settings, indent=2))
    return file


def inside(project: Path, file: Path, figure: int) -> float:
    argv = ["time-rules", str(file), *PATHS]
    done = subprocess.run(argv, cwd=project, capture_output=True, text=True, check=False)
    if done.returncode != 0 or done.stdout.split()[2] != "2":
        raise Failed(f"time-rules said: {done.stdout}{done.stderr}")
    return float(done.stdout.split()[figure])
