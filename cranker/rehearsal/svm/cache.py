"""Sealed weights on disk. It only saves downloads, so no fault of the disk is an error."""

import hashlib
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

from cranker.clock import unix_time

_MAGIC = b"CRNKWGT1"
_HEADER_BYTES = len(_MAGIC) + 32
_OUR_FILES = re.compile(r"[0-9a-f]{64}(\.\w+\.part|\.weights)")
_ABANDONED_AFTER_S = 600


class WeightsCache:
    """Several processes may share the folder. The files least recently used go first."""

    def __init__(self, folder: Path, limit_bytes: int) -> None:
        self._folder = folder
        self._limit_bytes = limit_bytes

    def read(self, key: bytes, length: int) -> bytes | None:
        path = self._path(key)
        try:
            with path.open("rb") as file:
                header, data, beyond = file.read(_HEADER_BYTES), file.read(length), file.read(1)
        except OSError:
            return None
        intact = len(data) == length and not beyond and header == _header(key, data)
        with suppress(OSError):
            if intact:
                os.utime(path)
            else:
                path.unlink()
        return data if intact else None

    def write(self, key: bytes, data: bytes) -> None:
        room_bytes = self._limit_bytes - _HEADER_BYTES - len(data)
        if room_bytes < 0:
            return
        path = self._path(key)
        with suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            self._shrink(room_bytes)
            descriptor, part = tempfile.mkstemp(".part", f"{path.stem}.", self._folder)
            try:
                # No fsync: the checksum catches what a power cut tears.
                with os.fdopen(descriptor, "wb") as file:
                    file.write(_header(key, data))
                    file.write(data)
                Path(part).replace(path)
            finally:
                Path(part).unlink(missing_ok=True)

    def _shrink(self, limit_bytes: int) -> None:
        files = []
        for path in self._folder.iterdir():
            if _OUR_FILES.fullmatch(path.name):
                with suppress(FileNotFoundError):  # another worker removed it
                    status = path.stat()
                    files.append((status.st_mtime, status.st_size, path))
        used_bytes = sum(size for _, size, _ in files)
        for used_at, size, path in sorted(files):
            abandoned = path.suffix == ".part" and unix_time() - used_at > _ABANDONED_AFTER_S
            if used_bytes > limit_bytes or abandoned:
                path.unlink(missing_ok=True)
                used_bytes -= size

    def _path(self, key: bytes) -> Path:
        return self._folder / f"{hashlib.sha256(key).hexdigest()}.weights"


def _header(key: bytes, data: bytes) -> bytes:
    # The key is hashed in, so that a file cannot pass for another.
    checksum = hashlib.sha256(key)
    checksum.update(data)
    return _MAGIC + checksum.digest()
