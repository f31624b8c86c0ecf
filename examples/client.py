"""Runs a script through `cordon serve`: python3 client.py SOCKET SCRIPT"""

import json
import socket
import sys
from collections.abc import Sequence
from typing import Any

Json = dict[str, Any]


class Cordon:
    def __init__(self, path: str) -> None:
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.connect(path)
        self.lines = self.socket.makefile("rb")
        self.call("initialize", {"version": 1})

    def call(self, method: str, params: Json, fds: Sequence[int] = ()) -> Json:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        line = json.dumps(request).encode() + b"\n"
        sent = socket.send_fds(self.socket, [line], fds) if fds else 0
        self.socket.sendall(line[sent:])
        for message in map(json.loads, self.lines):
            if "error" in message:
                raise RuntimeError(message["error"]["message"])
            if "result" in message:  # Anything else is a notification.
                return dict(message["result"])
        raise EOFError("the session has ended")


if __name__ == "__main__":
    result = Cordon(sys.argv[1]).call("command.run", {"command": sys.argv[2]}, fds=[0, 1, 2])
    sys.stderr.write(result.get("explanation", ""))
    sys.exit(result["status"])
