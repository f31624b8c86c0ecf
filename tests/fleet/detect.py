"""Has pySigma convert a folder of rules, and runs them over the OCSF events on standard input.

Prints the rules that match in each session. pySigma has no backend for PostgreSQL, so the events go
into SQLite, with a column for each field.
"""

import json
import sqlite3
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sigma.backends.sqlite import sqliteBackend  # type: ignore
from sigma.collection import SigmaCollection  # type: ignore


def fields(event: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in event.items():
        if isinstance(value, dict):
            yield from fields(value, f"{prefix}{name}.")
        else:
            yield prefix + name, json.dumps(value) if isinstance(value, list) else value


rows = [dict(fields(json.loads(line))) for line in sys.stdin]
columns = sorted({name for row in rows for name in row})
database = sqlite3.connect(":memory:")
database.row_factory = sqlite3.Row
database.execute(f"CREATE TABLE logs ({', '.join(f'`{name}`' for name in columns)})")
database.executemany(
    f"INSERT INTO logs VALUES ({', '.join('?' * len(columns))})",
    ([row.get(name) for name in columns] for row in rows),
)
found: dict[str, set[str]] = {}
for file in Path(sys.argv[1]).glob("*.yml"):
    (query,) = sqliteBackend().convert(SigmaCollection.from_yaml(file.read_text()))
    for match in database.execute(query):
        found.setdefault(match["actor.session.uid"], set()).add(file.stem.removeprefix("cordon_"))
print(json.dumps({session: sorted(rules) for session, rules in found.items()}))
