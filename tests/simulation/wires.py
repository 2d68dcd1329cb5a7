"""Connections in memory, under the real HTTP, websocket and QUIC code of both ends."""

import asyncio
import errno
import io
import os
import socket
import struct
from collections import deque
from contextlib import closing
from contextvars import copy_context
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile

from tests.simulation.loop import PROCESS, VirtualLoop

HOST = "127.0.0.1"


class Socket:
    """Stands in for `socket.socket`. It only remembers an address for the loop."""

    def __init__(self, family=socket.AF_INET, *_, **__):
        self.family, self.address, self._file = family, None, None

    def bind(self, address):
        if self.family == socket.AF_UNIX:
            Path(address).touch()
            self.address = str(Path(address).resolve())
        else:
            self.address = HOST, address[1] or asyncio.get_running_loop().free_port()

    def getsockname(self):
        return self.address

    def connect(self, path):
        self.address = str(Path(path).resolve())
        asyncio.get_running_loop().server_at(self.address)

    def sendall(self, request):
        """The control socket's client sends one line, and reads one."""

        async def ask():
            reader, writer = await asyncio.open_unix_connection(self.address, limit=2**24)
            with closing(writer):
                writer.write(request)
                return await reader.readline()

        self._reply = asyncio.get_running_loop().block_on(ask())

    def makefile(self, _mode):
        return io.BytesIO(self._reply)

    def getpeername(self):
        raise OSError(errno.ENOTCONN, os.strerror(errno.ENOTCONN))

    def getsockopt(self, *_):
        """SO_PEERCRED: every caller is this user."""
        return struct.pack("3i", os.getpid(), os.geteuid(), os.getegid())

    def fileno(self):
        """Of an empty file, for those who set a mode before they bind."""
        self._file = self._file or TemporaryFile()  # noqa: SIM115
        return self._file.fileno()

    def close(self, *_):
        if self._file:
            self._file.close()

    def __enter__(self):
        return self

    def _ignore(self, *_):
        pass

    __exit__ = close
    listen = setblocking = setsockopt = settimeout = _ignore


class _End(asyncio.Transport):
    def __init__(self, protocol, context, address, peer_address):
        super().__init__({"sockname": address, "peername": peer_address, "socket": Socket()})
        self._loop = asyncio.get_running_loop()
        self._protocol, self._context = protocol, context
        self._process = context.run(PROCESS.get)
        self._process.transports[self] = None
        self._closing = False

    def is_closing(self):
        return self._closing

    def close(self):
        if not self._closing:
            self._closing = True
            del self._process.transports[self]
            self._soon(self._protocol.connection_lost, None)
            self._ended()

    abort = close

    def _soon(self, callback, *args):
        self._loop.call_soon(callback, *args, context=self._context)


class _Stream(_End):
    def __init__(self, *args):
        super().__init__(*args)
        self.peer = None
        self._unread, self._reading = deque(), True  # None is the end of the stream

    def write(self, data):
        if data and not self._closing:
            self.peer._arrive(bytes(data))

    def cut(self):
        self.close()

    def can_write_eof(self):
        return False

    def get_write_buffer_size(self):
        return 0

    def set_write_buffer_limits(self, high=None, low=None):
        pass

    def is_reading(self):
        return self._reading

    def pause_reading(self):
        self._reading = False

    def resume_reading(self):
        self._reading = True
        self._soon(self._read)

    def _ended(self):
        self.peer._arrive(None)

    def _arrive(self, data):
        self._unread.append(data)
        self._soon(self._read)

    def _read(self):
        while self._unread and self._reading and not self._closing:
            if (data := self._unread.popleft()) is not None:
                self._protocol.data_received(data)
            elif not self._protocol.eof_received():
                self.close()


class _Datagrams(_End):
    def sendto(self, data, address=None):
        port = (address or self.get_extra_info("peername"))[1]
        if self._process.reachable and (peer := self._loop.datagram_ports.get(port)):
            peer._soon(peer._read, bytes(data), self.get_extra_info("sockname"))

    def cut(self):
        """The other end hears nothing of it."""

    def _read(self, data, address):
        if self._process.reachable and not self._closing:
            self._protocol.datagram_received(data, address)

    def _ended(self):
        del self._loop.datagram_ports[self.get_extra_info("sockname")[1]]


class _Server:
    def __init__(self, loop, factory, listener):
        self.factory, self.context, self.sockets = factory, copy_context(), [listener]
        self._loop, self._address = loop, listener.address
        if self._address in loop.servers:
            raise OSError(errno.EADDRINUSE, os.strerror(errno.EADDRINUSE))
        loop.servers[self._address] = self

    def is_serving(self):
        return self._loop.servers.get(self._address) is self

    def close(self):
        if self.is_serving():
            del self._loop.servers[self._address]

    async def start_serving(self):
        pass

    wait_closed = start_serving


class WiredLoop(VirtualLoop):
    """Delays are the localnet's business: bytes arrive here at once, and in order."""

    def __init__(self):
        super().__init__()
        self.servers, self.datagram_ports = {}, {}
        self._ports = count(10_000, 2)  # a node's websocket takes the port after its own

    def free_port(self):
        return next(self._ports)

    async def create_server(self, factory, host=None, port=None, *, sock=None, **_):
        if sock is None:
            (sock := Socket()).bind((host, port))
        return _Server(self, factory, sock)

    create_unix_server = create_server

    async def sock_connect(self, sock, address):
        self.server_at(address)
        sock.address = address

    async def create_connection(self, factory, host=None, port=None, *, sock=None, **_):
        return self._connect(factory, sock.address if sock else (host, port))

    async def create_unix_connection(self, factory, path, **_):
        return self._connect(factory, str(Path(path).resolve()))

    async def create_datagram_endpoint(self, factory, local_addr=None, remote_addr=None, **_):
        port, protocol = (local_addr and local_addr[1]) or self.free_port(), factory()
        end = _Datagrams(protocol, copy_context(), (HOST, port), remote_addr)
        self.datagram_ports[port] = end
        protocol.connection_made(end)
        return end, protocol

    def server_at(self, address):
        if not PROCESS.get().reachable:
            raise OSError(errno.ENETUNREACH, os.strerror(errno.ENETUNREACH))
        if address not in self.servers:
            raise OSError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))
        return self.servers[address]

    def _connect(self, factory, address):
        server, own = self.server_at(address), (HOST, self.free_port())
        context = server.context.copy()
        client, accepted = factory(), context.run(server.factory)
        ours, theirs = (
            _Stream(client, copy_context(), own, address),
            _Stream(accepted, context, address, own),
        )
        ours.peer, theirs.peer = theirs, ours
        theirs._soon(accepted.connection_made, theirs)
        client.connection_made(ours)
        return ours, client
