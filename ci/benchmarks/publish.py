"""Draws the chart, and writes the figures into the page, from the results of `ci/bench --targets`.

    PYTHONPATH=ci python3 -m benchmarks.publish FOLDER [RESULTS]

FOLDER has `performance.md`. The rows of RESULTS replace those in its `performance.json`.
"""

import json
import re
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path

from .targets import Row

NAMES = {
    "bare": "Bare",
    "cordon": "Cordon",
    "cordon session": "Cordon, in a session",
    "bwrap": "bubblewrap",
    "codex": "Codex",
    "srt": "sandbox-runtime",
}
MARKS = re.compile(r"(<!-- figures -->\n).*(<!-- end of figures -->)", re.DOTALL)

WIDTH, LABELS, BARS, LINE = 510, 140, 200, 19
MET, MISSED, OTHER, INK = "#1b7f5c", "#c8501e", "#aab2bb", "#1f2328"


def amount(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = value * 1000, "ms"
    return f"{value:,.{0 if value >= 100 else 1}f} {unit}"


def base(row: Row) -> float | None:
    return row.figures.get(row.base) if row.base else None


def text(row: Row, name: str) -> str:
    value, unit = row.figures[name], base(row)
    if value is None:
        return "fails"
    shown = amount(value, row.unit)
    if not unit or name == row.base:
        return shown
    return f"{shown} ({value / unit:.{2 if value < 10 * unit else 0}f}×)"


def limit(row: Row) -> float | None:
    """The target, in the unit of the figures."""
    if not row.base:
        return row.target
    unit = base(row)
    return row.target * unit if unit else None


def meets(row: Row, name: str) -> bool:
    value, bound = row.figures[name], limit(row)
    if value is None or bound is None:
        return False
    return value >= bound if row.is_floor else value <= bound


def is_met(row: Row) -> bool:
    return all(meets(row, name) for name in row.subjects)


def goal(row: Row) -> str:
    side = "at least" if row.is_floor else "at most"
    if not row.base:
        return f"{side} {row.target:g} {row.unit}"
    return f"{side} {row.target:g}× {NAMES.get(row.base, row.base).lower()}"


def label(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {more}>{escape(words)}</text>'


def panel(row: Row) -> Iterator[str]:
    """One row's bars. One that would dwarf Cordon's is cut short, and ends in a point."""
    yield label(0, 14, row.label.replace("`", ""), 'font-size="14" font-weight="bold"')
    verdict, colour = ("met", MET) if is_met(row) else ("missed", MISSED)
    yield label(0, 31, f"Target {verdict}: {goal(row)}", f'fill="{colour}"')
    bound = limit(row) or 0
    ours = max(bound, *(row.figures[name] or 0 for name in row.subjects))
    longest = max(bound, *(value or 0 for value in row.figures.values()))
    scale = BARS / (min(longest, 4 * ours) or 1)
    for index, (name, value) in enumerate(row.figures.items()):
        top, length = 40 + index * LINE, (value or 0) * scale
        fill = OTHER if name not in row.subjects else MET if meets(row, name) else MISSED
        weight = 'font-weight="bold"' if name in row.subjects else ""
        end = f"h{BARS} l7 7 l-7 7" if length > BARS + 0.5 else f"h{length:.1f} v14"
        yield label(LABELS - 8, top + 11, NAMES.get(name, name), 'text-anchor="end"')
        yield f'<path d="M{LABELS} {top} {end} H{LABELS}z" fill="{fill}"/>'
        yield label(LABELS + BARS + 14, top + 11, text(row, name), weight)
    if bound:
        line = f"M{LABELS + bound * scale:.1f} 37 v{len(row.figures) * LINE + 1}"
        yield f'<path d="{line}" stroke="{INK}" stroke-dasharray="3 2"/>'


def chart(rows: list[Row]) -> str:
    parts, top = [], 44
    for pair in (rows[n : n + 2] for n in range(0, len(rows), 2)):
        for column, row in enumerate(pair):
            parts += [
                f'<g transform="translate({16 + column * WIDTH} {top})">',
                *panel(row),
                "</g>",
            ]
        top += 60 + LINE * max(len(row.figures) for row in pair)
    key = "Shorter is better, except for the download. The dashed line is the target. "
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {2 * WIDTH + 16} {top}" '
        f'font-family="Helvetica, Arial, sans-serif" font-size="12" fill="{INK}">',
        "<title>Cordon beside bare commands and other sandboxes</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        label(16, 24, key + "A pointed bar is cut short."),
    ]
    return "\n".join([*head, *parts, "</svg>\n"])


def figures(rows: list[Row], machines: set[str]) -> Iterator[str]:
    yield f"Cordon meets {sum(map(is_met, rows))} of these {len(rows)} targets.\n"
    yield "![Bars for each row of the table below](performance.svg)\n"
    others = ["bare", "bwrap", "codex", "srt"]
    yield f"| Work | Cordon | {' | '.join(NAMES[name] for name in others)} |"
    yield "|---" + "|---:" * (1 + len(others)) + "|"
    for row in rows:
        ours = [
            f"{name.removeprefix('cordon').strip()} {text(row, name)}".strip()
            for name in row.figures
            if name.startswith("cordon")
        ]
        rest = [text(row, name) if name in row.figures else "" for name in others]
        yield f"| {' | '.join([row.label, '; '.join(ours), *rest])} |"
    yield f"\nMeasured on {'; and on '.join(sorted(machines))}."


def main(folder: Path, news: list[Path]) -> None:
    saved = folder / "performance.json"
    results = json.loads(saved.read_text() if saved.exists() else '{"v": 1, "rows": {}}')
    for new in (json.loads(path.read_text()) for path in news):
        merged = results["rows"] | new["rows"]
        results["rows"] = {name: merged[name] for name in new["order"] if name in merged}
    saved.write_text(json.dumps(results, indent=1) + "\n")
    machines = {row.pop("machine") for row in results["rows"].values()}
    rows = [Row(**row) for row in results["rows"].values()]
    (folder / "performance.svg").write_text(chart(rows))
    page, block = folder / "performance.md", "\n".join(figures(rows, machines))
    filled, count = MARKS.subn(lambda marks: f"{marks[1]}{block}\n{marks[2]}", page.read_text())
    if count != 1:
        sys.exit(f"{page} lacks the marks between which the figures go")
    page.write_text(filled)
    print(block)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]])
