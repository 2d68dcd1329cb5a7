"""The daemon's side of the control socket."""

import asyncio
import os
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import structlog

from cranker.chain.keys.secrets import scrub
from cranker.control import protocol
from cranker.control.protocol import Refused, Reply, Request

log = structlog.get_logger()

A = TypeVar("A")

_MAX_CONNECTIONS = 32
_CREDENTIALS = struct.Struct("iII")  # process, user and group
_TRANSFER_S = 10.0  # for a client to send its request, and again to take the reply


class ControlServer:
    """Serves the control socket.

    Run it only while the state folder is locked: it replaces any socket that it finds there.
    """

    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._handlers: dict[str, tuple[Any, Callable[[Any], Awaitable[object]]]] = {}
        self._connections = 0

    def add(
        self, command: str, arguments: type[A], handler: Callable[[A], Awaitable[object]]
    ) -> None:
        """A handler runs to its end even if its client has gone, and sets its own deadlines."""
        self._handlers[command] = arguments, handler

    async def run(self) -> None:
        path = self._state_dir / protocol.SOCKET_NAME
        with socket.socket(socket.AF_UNIX) as listener:
            try:
                path.unlink(missing_ok=True)
                with suppress(OSError):  # callers are checked too, since some mounts have no modes
                    os.fchmod(listener.fileno(), 0o600)  # its file is made with this mode
                with protocol.socket_address(self._state_dir) as address:
                    listener.bind(address)
            except OSError as error:
                meaning = "of the commands that steer this daemon, only `pause` and `resume` work"
                log.error("control_unavailable", reason=str(error), meaning=meaning)
                return
            try:
                await self._serve(listener)
            finally:
                with suppress(OSError):
                    path.unlink()

    async def _serve(self, listener: socket.socket) -> None:
        async with asyncio.TaskGroup() as tasks:

            def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
                if self._connections < _MAX_CONNECTIONS and server.is_serving():
                    self._connections += 1
                    tasks.create_task(self._converse(reader, writer))
                else:
                    writer.close()

            server = await asyncio.start_unix_server(
                connected, sock=listener, limit=protocol.MAX_REQUEST_BYTES, start_serving=False
            )
            try:
                await server.start_serving()
                await asyncio.Event().wait()
            finally:
                server.close()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with suppress(OSError):  # the client has gone, or is too slow
                reply = await self._reply(reader, _user_of(writer))
                async with asyncio.timeout(_TRANSFER_S):
                    writer.write(protocol.line(reply))
                    writer.close()
                    await writer.wait_closed()
        finally:
            self._connections -= 1
            writer.transport.abort()

    async def _reply(self, reader: asyncio.StreamReader, user: int) -> Reply:
        try:
            async with asyncio.timeout(_TRANSFER_S):
                request = msgspec.json.decode(await reader.readline(), type=Request)
            kind, handler = self._handlers[request.command]
            arguments = msgspec.json.decode(request.arguments, type=kind)
        except (KeyError, ValueError, RecursionError, msgspec.DecodeError):
            return Reply(refusal="the daemon does not know this request; is it of another release?")
        if user not in (0, os.geteuid()):
            return Reply(refusal="only the daemon's own user and root may command it")
        try:
            return Reply(protocol.raw(await handler(arguments)))
        except Refused as refusal:
            return Reply(refusal=scrub(str(refusal)))
        except Exception:
            # Asking a question must never stop the earning.
            log.exception("command_failed", command=request.command)
            return Reply(refusal="the daemon failed at this command; its log says how far it got")


def _user_of(writer: asyncio.StreamWriter) -> int:
    channel = writer.get_extra_info("socket")
    credentials = channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return int(_CREDENTIALS.unpack(credentials)[1])
