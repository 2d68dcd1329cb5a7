"""Warns while there is still time that the archive will fill the disk."""

import asyncio
import shutil
from collections import deque
from contextlib import suppress
from pathlib import Path

import structlog

from cranker.clock import monotonic
from cranker.ledger.retention.rollup import DAY_S
from cranker.ledger.storage.database import ledger_path
from cranker.model.constants import HOUR_S

log = structlog.get_logger()

_INTERVAL_S = 600
_LEAST_BYTES = 200 * 10**6
_NOTICE_S = 7 * DAY_S


def shortage(free_bytes: int, grown_bytes: int, over_s: float) -> str | None:
    """A short spell of growth says little, so it counts as an hour's."""
    left_s = free_bytes / grown_bytes * max(over_s, HOUR_S) if grown_bytes > 0 else _NOTICE_S
    if free_bytes >= _LEAST_BYTES and left_s >= _NOTICE_S:
        return None
    lasts = f", about {left_s / DAY_S:.1f} days at the present rate" if left_s < _NOTICE_S else ""
    return (
        f"the ledger's disk has {free_bytes // 10**6:,} MB left{lasts}; "
        "free some, or set CRANKER_ARCHIVE_DAYS"
    )


class Space:
    def __init__(self, state_dir: Path) -> None:
        self.trouble: str | None = None
        self._path = ledger_path(state_dir)
        self._sizes: deque[tuple[float, int]] = deque(maxlen=DAY_S // _INTERVAL_S)

    async def run(self) -> None:
        while True:
            with suppress(OSError):  # the writer says what is wrong with the file
                self._judge(*await asyncio.to_thread(self._measure))
            await asyncio.sleep(_INTERVAL_S)

    def _measure(self) -> tuple[int, int]:
        return shutil.disk_usage(self._path.parent).free, self._path.stat().st_size

    def _judge(self, free_bytes: int, size_bytes: int) -> None:
        self._sizes.append((monotonic(), size_bytes))
        first_at, first_bytes = self._sizes[0]
        trouble = shortage(free_bytes, size_bytes - first_bytes, monotonic() - first_at)
        if trouble and not self.trouble:
            log.warning("disk_filling", problem=trouble)
        self.trouble = trouble
