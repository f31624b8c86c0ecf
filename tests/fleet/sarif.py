"""Validates standard input against the schema in the file that the argument names."""

import json
import sys
from pathlib import Path

from jsonschema import FormatChecker, validate  # type: ignore

schema = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8-sig"))
validate(json.load(sys.stdin), schema, format_checker=FormatChecker())
