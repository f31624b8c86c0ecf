"""What the tests' scripts share: the ways to reach a server, and a check of a long download."""

import os
import socket
import struct
from typing import BinaryIO
from urllib.parse import urlsplit

WAYS = ["transparent", "connect", "socks"]


def gateway() -> socket.socket:
    proxy = urlsplit(os.environ["HTTP_PROXY"])
    return socket.create_connection((proxy.hostname, proxy.port or 80))


def exactly(stream: socket.socket, count: int) -> bytes:
    data = b""
    while len(data) < count and (more := stream.recv(count - len(data))):
        data += more
    return data


def head(stream: socket.socket) -> str:
    data = b""
    while not data.endswith(b"\r\n\r\n") and (more := stream.recv(1)):
        data += more
    return data.decode()


def reach(way: str, host: str, port: int) -> socket.socket:
    if way == "transparent":
        return socket.create_connection((host, port))
    stream = gateway()
    if way == "connect":
        stream.sendall(f"CONNECT {host}:{port} HTTP/1.1\r\n\r\n".encode())
        if not (answer := head(stream)).startswith("HTTP/1.1 200"):
            raise OSError(answer)
    else:
        name = bytes([len(host)]) + host.encode()
        stream.sendall(b"\5\1\0" + b"\5\1\0\3" + name + struct.pack("!H", port))
        if code := exactly(stream, 12)[3]:
            raise OSError(f"SOCKS code {code}")
    return stream


def refused(way: str, host: str, port: int) -> bool:
    try:
        reach(way, host, port)
    except OSError:
        return True
    return False


def block() -> bytes:
    with open(os.environ["BLOCK"], "rb") as file:
        return file.read()


def check_gibibyte(stream: BinaryIO) -> None:
    """Numbered mebibytes, so that a lost, repeated or misplaced byte shows."""
    expected = block()
    for number in range(1024):
        assert stream.read(8) == b"%08d" % number, number
        assert stream.read(len(expected)) == expected, number
    assert stream.read() == b""
    print("intact")
