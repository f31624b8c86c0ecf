"""Whole commands, start-up included, and their ratio to bare. Each run's result is checked."""

import os
import shlex
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..bench import Bench, cell, fill, seconds, shell, table
from ..runners import prefix

IMPORTS = "argparse, asyncio, decimal, email.message, http.server, json, logging, sqlite3, unittest"


@dataclass
class Workload:
    label: str
    project: Path
    command: str
    # Scripts that run unconfined and untimed.
    before: str = ":"
    check: str = ":"

    def time(self, words: list[str]) -> float:
        shell(self.before, self.project)
        # One run's writes must not be flushed on the next one's time.
        os.sync()
        elapsed = seconds([*words, *shlex.split(self.command)], self.project)
        shell(self.check, self.project)
        return elapsed


def run(bench: Bench) -> None:
    runners = ["bare", "cordon walls", "cordon logged", "cordon exact", *bench.peers]

    def row(workload: Workload) -> list[str]:
        words = {name: prefix(name, bench.root, workload.project) for name in runners}
        times = bench.medians({n: partial(workload.time, words[n]) for n in runners}, runs=7)
        return [workload.label, *(cell(times, name, "bare", "ms") for name in runners)]

    makers = [imports, make, cargo, search, checkout, remove, extract, npm]
    table(["Workload", *runners], (row(maker(bench)) for maker in makers))


def imports(bench: Bench) -> Workload:
    return Workload("Python imports", bench.tree(10), f"/usr/bin/python3 -c 'import {IMPORTS}'")


def make(bench: Bench) -> Workload:
    project = bench.project("make")
    headers = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string"))
    for n in range(59):
        (project / f"f{n}.c").write_text(f'{headers}int f{n}(void) {{ return puts("{n}"); }}\n')
    (project / "main.c").write_text("int main(void) { return 0; }\n")
    rules = "app: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -o $@ $^\n"
    (project / "Makefile").write_text(rules)
    return Workload("`make -j2`, 60 C files", project, "make -j2", "rm -f app *.o", "./app")


def cargo(bench: Bench) -> Workload:
    project = bench.project("cargo")
    package = '[package]\nname = "{}"\nedition = "2021"\n'
    code = 'pub fn f(n: u32) -> String { format!("{:?}", (0..n).collect::<Vec<_>>()) }\n'
    for name in (f"c{n}" for n in range(12)):
        (project / name / "src").mkdir(parents=True)
        (project / name / "Cargo.toml").write_text(package.format(name))
        (project / name / "src/lib.rs").write_text(code)
    needs = "".join(f'c{n}.path = "c{n}"\n' for n in range(12))
    (project / "Cargo.toml").write_text(f"{package.format('app')}[dependencies]\n{needs}")
    (project / "src").mkdir()
    (project / "src/main.rs").write_text("fn main() { c0::f(3); }\n")
    (project / ".gitignore").write_text("/target\n")
    command = "cargo build --offline"
    return Workload(
        "`cargo build`, 13 crates", project, command, "rm -rf target", "target/debug/app"
    )


def npm(bench: Bench) -> Workload:
    project = bench.project("npm")
    for n in range(20):
        fill(project / "package", 100)
        (project / "package/package.json").write_text(f'{{"name": "p{n}", "version": "1.0.0"}}')
        shell(f"tar -czf p{n}.tgz package; rm -r package", project)
    (project / ".gitignore").write_text("node_modules\n.cache\n")
    options = "--offline --no-audit --no-fund --no-update-notifier --cache=.cache"
    shell(f"echo {{}} > package.json; npm install {options} ./p*.tgz", project)
    label, before = "`npm ci`, 2,000 files", "rm -rf node_modules"
    return Workload(label, project, f"npm ci {options}", before, has_files(2000))


def search(bench: Bench) -> Workload:
    return Workload("`rg`, 100,000 files", bench.tree(100_000), "rg 'file 99999' .")


def checkout(bench: Bench) -> Workload:
    project = bench.project("checkout", 5000)
    shell("git commit -q --allow-empty -m 0; git tag none; git add -A; git commit -qm 1", project)
    return Workload(
        "`git checkout`, 5,000 files",
        project,
        "git checkout -q main",
        before="git checkout -qf none",
        check=has_files(5000),
    )


def remove(bench: Bench) -> Workload:
    before = "tar -xf files.tar"
    return Workload("`rm -rf`, 10,000 files", archive(bench), "rm -rf out", before, "! test -e out")


def extract(bench: Bench) -> Workload:
    label, check = "`tar x`, 10,000 files", has_files(10_000)
    return Workload(label, archive(bench), "tar -xf files.tar", "rm -rf out", check)


def archive(bench: Bench) -> Path:
    project = bench.project("archive")
    if not (project / "files.tar").exists():
        fill(project / "out", 10_000)
        shell("tar -cf files.tar out", project)
    return project


def has_files(count: int) -> str:
    return f"test $(find . -name '*.txt' | wc -l) = {count}"
