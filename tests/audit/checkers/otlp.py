"""Decodes an OTLP request from each line of standard input, and prints a line for each record."""

import json
import sys
from typing import Any

from google.protobuf import json_format  # type: ignore
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2  # type: ignore


def plain(value: Any) -> Any:  # noqa: ANN401
    if value.HasField("array_value"):
        return [plain(item) for item in value.array_value.values]
    return getattr(value, value.WhichOneof("value"))


def table(attributes: Any) -> dict[str, Any]:  # noqa: ANN401
    return {one.key: plain(one.value) for one in attributes}


for line in sys.stdin:
    request = json_format.Parse(line, logs_service_pb2.ExportLogsServiceRequest())
    for resource in request.resource_logs:
        for record in resource.scope_logs[0].log_records:
            own = {
                "time": record.time_unix_nano,
                "severity": record.severity_number,
                "event": record.event_name,
                "body": record.body.string_value,
            }
            print(json.dumps(own | table(resource.resource.attributes) | table(record.attributes)))
