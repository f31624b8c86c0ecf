"""Whole commands, start-up included, and their ratio to bare. Each run's result is checked."""

import json
import os
import shlex
import zipfile
from collections.abc import Sequence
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
    caches: Sequence[Path] = ()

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
        words = {
            name: prefix(name, bench.root, workload.project, caches=workload.caches)
            for name in runners
        }
        times = bench.medians({n: partial(workload.time, words[n]) for n in runners}, runs=7)
        return [workload.label, *(cell(times, name, "bare", "ms") for name in runners)]

    makers = [imports, make, cargo, search, checkout, remove, extract, npm, uv, pnpm]
    table(["Workload", *runners], (row(maker(bench)) for maker in makers))


def imports(bench: Bench) -> Workload:
    return Workload("Python imports", bench.tree(10), f"/usr/bin/python3 -c 'import {IMPORTS}'")


def make(bench: Bench) -> Workload:
    project = bench.project("make")
    headers = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string"))
    count = bench.size(60)
    for n in range(count - 1):
        (project / f"f{n}.c").write_text(f'{headers}int f{n}(void) {{ return puts("{n}"); }}\n')
    (project / "main.c").write_text("int main(void) { return 0; }\n")
    rules = "app: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -o $@ $^\n"
    (project / "Makefile").write_text(rules)
    return Workload(f"`make -j2`, {count} C files", project, "make -j2", "rm -f app *.o", "./app")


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


def uv(bench: Bench) -> Workload:
    project, count = bench.project("uv"), bench.size(250)
    (project / "wheels").mkdir()
    names = [f"p{n}" for n in range(20)]
    for name in names:
        info = f"{name}-1.0.dist-info"
        files = {f"{name}/d{n // 25}/f{n}.txt": f"{name} {n}\n" * 8 for n in range(count)}
        files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
        files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
        with zipfile.ZipFile(project / f"wheels/{name}-1.0-py3-none-any.whl", "w") as wheel:
            for path, content in files.items():
                wheel.writestr(path, content)
    (project / "pyproject.toml").write_text(
        f'[project]\nname = "app"\nversion = "1.0"\ndependencies = {json.dumps(names)}\n'
        'requires-python = ">=3.8"\n[tool.uv]\nno-index = true\nfind-links = ["wheels"]\n'
    )
    (project / ".gitignore").write_text(".venv\n")
    command = "uv sync --offline --python /usr/bin/python3"
    shell(command, project)
    label, caches = f"A warm `uv sync`, {20 * count:,} files", [Path.home() / ".cache/uv"]
    return Workload(label, project, command, "rm -rf .venv", has_files(20 * count), caches)


def pnpm(bench: Bench) -> Workload:
    project, count = bench.project("pnpm"), bench.size(250)
    for n in range(20):
        fill(project / "package", count, f"p{n}")
        (project / "package/package.json").write_text(f'{{"name": "p{n}", "version": "1.0.0"}}')
        shell(f"tar -czf p{n}.tgz package; rm -r package", project)
    needs = {f"p{n}": f"file:p{n}.tgz" for n in range(20)}
    (project / "package.json").write_text(json.dumps({"dependencies": needs}))
    (project / ".npmrc").write_text("update-notifier=false\n")
    (project / ".gitignore").write_text("node_modules\n")
    shell("pnpm install --offline", project)
    label = f"A warm `pnpm install`, {20 * count:,} files"
    command, caches = (
        "pnpm install --offline --frozen-lockfile",
        [Path.home() / ".local/share/pnpm"],
    )
    return Workload(label, project, command, "rm -rf node_modules", has_files(20 * count), caches)


def search(bench: Bench) -> Workload:
    count = bench.size(100_000)
    return Workload(f"`rg`, {count:,} files", bench.tree(count), f"rg 'file {count - 1}' .")


def checkout(bench: Bench) -> Workload:
    count = bench.size(5000)
    project = bench.project("checkout", count)
    shell("git commit -q --allow-empty -m 0; git tag none; git add -A; git commit -qm 1", project)
    return Workload(
        f"`git checkout`, {count:,} files",
        project,
        "git checkout -q main",
        before="git checkout -qf none",
        check=has_files(count),
    )


def remove(bench: Bench) -> Workload:
    label, before = f"`rm -rf`, {bench.size(10_000):,} files", "tar -xf files.tar"
    return Workload(label, archive(bench), "rm -rf out", before, "! test -e out")


def extract(bench: Bench) -> Workload:
    count = bench.size(10_000)
    label, check = f"`tar x`, {count:,} files", has_files(count)
    return Workload(label, archive(bench), "tar -xf files.tar", "rm -rf out", check)


def extract_and_remove(bench: Bench) -> Workload:
    label = f"`tar x` and `rm -r`, {bench.size(10_000):,} files"
    command = "sh -ec 'tar -xf files.tar; rm -r out'"
    return Workload(label, archive(bench), command, "rm -rf out", "! test -e out")


def archive(bench: Bench) -> Path:
    project = bench.project("archive")
    if not (project / "files.tar").exists():
        fill(project / "out", bench.size(10_000))
        shell("tar -cf files.tar out", project)
    return project


def has_files(count: int) -> str:
    return f"test $(find . -name '*.txt' | wc -l) = {count}"
