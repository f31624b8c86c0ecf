"""200 commands of the kinds that an agent runs, on a clone of Cordon's own repository."""

from collections.abc import Callable
from functools import partial

from ..bench import Bench, cell, seconds, shell, table
from ..live import session
from ..runners import prefix

# Each runs ten times, on another source file. Nothing commits, which the peers cannot all do.
COMMANDS = [
    "pwd",
    "ls -la",
    "ls src/*",
    "git status --short",
    "git log --oneline -20",
    "git log -3 -- {file}",
    "find . -name '*.rs' -not -path './.git/*' | head -50",
    "rg -n 'pub fn' src | head -50",
    "rg -l TODO . || true",
    "grep -rn 'use std' src/policy",
    "cat {file}",
    "sed -n 1,80p {file}",
    "wc -l {file} && head -20 README.md",
    "sed -i '1a //! A line.' {file}",
    "git diff --stat",
    "git diff {file}",
    "mkdir -p notes && cp {file} notes/copy && rm -r notes",
    '/usr/bin/python3 -c \'import tomllib; print(tomllib.load(open("Cargo.toml", "rb")))\'',
    "gcc -D_GNU_SOURCE -fsyntax-only tests/confine/race.c",
    "git show HEAD:{file} > {file}",
]


def run(bench: Bench) -> None:
    label, all_cases = cases(bench)
    times = bench.medians(all_cases, runs=1)
    table(["", *all_cases], [[label, *(cell(times, name, "bare", "ms") for name in all_cases)]])


def cases(bench: Bench) -> tuple[str, dict[str, Callable[[], float]]]:
    project = bench.root / "projects/replay"
    shell(f"git clone -q source.bundle {project}", bench.root)
    files = sorted(project.glob("src/**/*.rs"))[::7][: bench.size(10)]
    scripts = [
        command.format(file=file.relative_to(project)) for file in files for command in COMMANDS
    ]

    def replay(runner: Callable[[list[str]], float]) -> float:
        return sum(runner(["sh", "-c", script]) for script in scripts)

    def each(words: list[str]) -> float:
        return replay(lambda argv: seconds([*words, *argv], project))

    def in_one_session() -> float:
        with session(bench.root, project) as live:
            return replay(live)

    found: dict[str, Callable[[], float]] = {
        "bare": partial(each, []),
        "cordon session": in_one_session,
    }
    for name in ["cordon", *bench.peers]:
        found[name] = partial(each, prefix(name, bench.root, project))
    return f"A replay of {len(scripts)} agent commands", found
