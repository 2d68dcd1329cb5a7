"""systemd's end of the notification socket."""

import contextlib
import socket
import tempfile
import uuid


class NotifySocket:
    def __init__(self, *, abstract=False):
        # Not tmp_path: a socket's path may have only 107 bytes.
        self._folder = tempfile.TemporaryDirectory()
        self.address = f"@cranker-{uuid.uuid4()}" if abstract else f"{self._folder.name}/notify"
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(self.address.replace("@", "\0"))
        self._socket.setblocking(False)
        self._heard = []

    def heard(self):
        """Every message so far."""
        with contextlib.suppress(BlockingIOError):
            while True:
                self._heard.append(self._socket.recv(4096).decode())
        return list(self._heard)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.close()
        self._folder.cleanup()
