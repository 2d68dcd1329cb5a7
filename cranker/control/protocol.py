"""The control socket's messages: one request and one reply, each a line of JSON."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

SOCKET_NAME = "control.sock"
MAX_REQUEST_BYTES = 4 * 2**20  # room for a whole `.env`

_MAX_ADDRESS_BYTES = 103  # of a Unix socket, on the system that allows least
_NULL = msgspec.Raw(b"null")


class ControlError(Exception):
    """A request to the daemon failed. The message says why, and what to do."""


class NoDaemon(ControlError):
    """Nothing holds the state folder, so nothing was done."""


class NoSocket(ControlError):
    """A process holds the state folder and does not listen, so nothing was done."""


class Refused(ControlError):
    """The daemon refused the request. A handler raises it, and the client raises it again."""


class Request(msgspec.Struct):
    command: str
    arguments: msgspec.Raw = _NULL


class Reply(msgspec.Struct, omit_defaults=True):
    result: msgspec.Raw = _NULL
    refusal: str | None = None


def line(message: Request | Reply) -> bytes:
    return msgspec.json.encode(message) + b"\n"


def raw(value: object) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(value))


@contextmanager
def socket_address(state_dir: Path) -> Iterator[str]:
    """A path too long for a socket's address is reached through a descriptor of its folder."""
    path = state_dir / SOCKET_NAME
    if len(os.fsencode(path)) <= _MAX_ADDRESS_BYTES:
        yield str(path)
        return
    folder = os.open(state_dir, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{SOCKET_NAME}"
    finally:
        os.close(folder)
