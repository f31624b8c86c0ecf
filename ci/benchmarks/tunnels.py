"""The client of the gateway's benchmark. It uses the proxy in `HTTP_PROXY`, if there is one."""

import base64
import os
import socket
import statistics
import sys
import time
from urllib.parse import unquote, urlsplit

TASK, PORT = sys.argv[1], int(sys.argv[2])
PROXY = urlsplit(os.environ.get("HTTP_PROXY", ""))
LOGIN = unquote(f"{PROXY.username}:{PROXY.password}")
AUTHORIZATION = f"Proxy-Authorization: Basic {base64.b64encode(LOGIN.encode()).decode()}\r\n"
HEAD = f"CONNECT 127.0.0.1:{PORT} HTTP/1.1\r\nHost: 127.0.0.1:{PORT}\r\n"
REQUEST = f"{HEAD}{AUTHORIZATION if PROXY.username else ''}\r\n".encode()


def ask(byte: bytes) -> socket.socket:
    stream = socket.socket()
    stream.connect(("127.0.0.1", PROXY.port or PORT))
    if PROXY.port:
        stream.sendall(REQUEST)
        answer = stream.recv(4096)
        assert answer.split()[1] == b"200" and answer.endswith(b"\r\n\r\n"), answer
    stream.sendall(byte)
    return stream


def echo(byte: bytes) -> socket.socket:
    stream = ask(byte)
    assert stream.recv(1) == byte
    return stream


def connection_time() -> float:
    start = time.perf_counter()
    echo(b"e").close()
    return time.perf_counter() - start


if TASK == "download":
    download, buffer, total, begun = ask(b"d"), bytearray(1 << 20), 0, time.perf_counter()
    while total <= 1 << 30 and (count := download.recv_into(buffer)):
        total += count
    assert total == (1 << 30) + 1
    print(1024 / (time.perf_counter() - begun))
elif TASK == "connect":
    print(statistics.median(connection_time() for _ in range(500)) * 1e6)
else:
    tunnels = [echo(b"h") for _ in range(1000)]
    print(len(tunnels), flush=True)
    sys.stdin.read()
