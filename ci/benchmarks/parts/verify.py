"""`cordon audit verify` on a million events, beside hashing the file and parsing each line once."""

import hashlib
import json
import subprocess
from functools import partial
from pathlib import Path

from ..bench import Bench, Failed, cell, seconds, table

EVENTS = 1_000_000
SESSION = "20260102T030405000Z-0a1b2c3d"
BASE = "sha256sum + JSON.parse"

# In large reads, so that the figure is the parser's.
PARSE = """
let rest = "";
require("fs").createReadStream(process.argv[1], { encoding: "utf8", highWaterMark: 1 << 20 })
  .on("data", (chunk) => {
    const lines = (rest + chunk).split("\\n");
    rest = lines.pop();
    for (const line of lines) JSON.parse(line);
  });
"""


def run(bench: Bench) -> None:
    log = bench.root / f"{SESSION}.jsonl"
    write(log, EVENTS)
    verify = ["cordon", "audit", "verify", "--json", str(log)]
    commands = {
        "sha256sum": ["sha256sum", str(log)],
        "JSON.parse in Node": ["node", "-e", PARSE, str(log)],
        "cordon": verify,
    }
    cases = {name: partial(seconds, argv, bench.root) for name, argv in commands.items()}
    times = bench.medians(cases, runs=3)
    times[BASE] = times["sha256sum"] + times["JSON.parse in Node"]

    # A child of this process would start with this process's own peak.
    sized = subprocess.run(["/usr/bin/time", "-f%M", *verify], capture_output=True, check=True)
    if json.loads(sized.stdout)["records"] != EVENTS + 1:
        raise Failed("not every record was verified")
    names = ["sha256sum", BASE, "cordon"]
    row = [cell(times, name, BASE, "ms") for name in names]
    size, peak = log.stat().st_size / 2**20, int(sized.stderr) / 2**10
    table(["Log", *names, "Cordon's peak"], [[f"{size:,.0f} MiB", *row, f"{peak:.1f} MiB"]])
    log.unlink()


def write(log: Path, events: int) -> None:
    """Chains the records as docs/audit.md describes it."""
    link = "0" * 64
    with log.open("w") as out:
        for seq in range(1, events + 2):
            content = (
                f'{{"v":1,"seq":{seq},"time":"2026-01-02T03:04:05.{seq % 10**6:06}Z",'
                f'"session":"{SESSION}","type":"{"fs_write" if seq <= events else "seal"}",'
                '"decision":"deny","rule":"sandbox.filesystem.denyWrite: /srv",'
                '"source":"/etc/cordon/policy.toml:2","layer":"managed",'
                f'"path":"/srv/data/d{seq // 100}/f{seq}.txt","process":"python3","pid":7,'
                '"operation":"open","remedy":"remove the rule","count":1'
            )
            link = hashlib.sha256((link + content).encode()).hexdigest()
            out.write(f'{content},"hash":"{link}"}}\n')
