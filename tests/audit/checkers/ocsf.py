"""Validates each line of standard input against the published schema of its class."""

import json
import sys
from functools import cache
from typing import Any

from jsonschema import Draft202012Validator  # type: ignore
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema  # type: ignore


@cache
def validator(version: str, class_uid: int, profiles: tuple[str, ...]) -> Any:  # noqa: ANN401
    schema = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=version))
    name = schema.lookup_class_name_from_uid(class_uid=class_uid)
    return Draft202012Validator(schema.get_class_schema(class_name=name, profiles=list(profiles)))


events = [json.loads(line) for line in sys.stdin]
for event in events:
    about = event["metadata"]
    check = validator(about["version"], event["class_uid"], tuple(about["profiles"]))
    for error in check.iter_errors(event):
        sys.exit(f"{error.json_path}: {error.message[:300]} in {event}")
print(len(events))
