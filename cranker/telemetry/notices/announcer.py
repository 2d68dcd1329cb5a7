"""Posts notices to each service. What is untold or unsent is kept across a restart."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Protocol

import msgspec
import structlog

from cranker.chain.keys.secrets import scrub
from cranker.clock import unix_time
from cranker.telemetry.notices import delivery
from cranker.telemetry.notices.alarms import Alarms, Trouble
from cranker.telemetry.notices.outbox import Outbox
from cranker.telemetry.text import inert

log = structlog.get_logger()

# Chat services act on these, and a node's own words may be in a notice.
_MARKUP = str.maketrans("@<>[]", "\uff20\u2039\u203a()")


class Addressing(Protocol):
    @property
    def notify_urls(self) -> tuple[str, ...]: ...

    def proxy_environment(self) -> dict[str, str]: ...


class _Memory(msgspec.Struct):
    alarms: Alarms = msgspec.field(default_factory=Alarms)
    outboxes: dict[str, Outbox] = {}  # by a hash of the URL
    summarised_day: int | None = None


class Announcer:
    def __init__(self, folder: Path, title: str, settings: Callable[[], Addressing]) -> None:
        self._file, self._title, self._settings = folder / "notices.json", title, settings
        self._memory = _Memory()
        with suppress(OSError, msgspec.DecodeError):  # at worst something is told twice
            self._memory = msgspec.json.decode(self._file.read_bytes(), type=_Memory)
        self._unsaved = False
        self._sending: set[str] = set()

    def announce(self, text: str) -> None:
        """Tell the operator one line. It never waits, and does nothing with no service set."""
        plain = inert(scrub(text)).translate(_MARKUP).replace("://", ": ")
        notice = f"{datetime.fromtimestamp(unix_time(), UTC):%b %d %H:%M:%S} UTC: {plain}"
        for outbox in self._outboxes().values():
            outbox.post(notice)
            self._unsaved = True

    def watch(self, troubles: Mapping[str, Trouble], *, sure: bool) -> None:
        for notice in self._memory.alarms.step(troubles, unix_time(), sure=sure):
            self.announce(notice)

    def summarise_daily(self, summary: Callable[[], str]) -> None:
        day, last = (
            datetime.fromtimestamp(unix_time(), UTC).toordinal(),
            self._memory.summarised_day,
        )
        if day != last:
            self._memory.summarised_day, self._unsaved = day, True
            if last is not None and day > last:
                self.announce(summary())

    async def flush(self, tasks: asyncio.TaskGroup) -> None:
        """Start the deliveries that are due, each by itself so that none waits for another."""
        for place, (url, outbox) in enumerate(self._outboxes().items(), start=1):
            if url not in self._sending and (message := outbox.message(unix_time())):
                self._sending.add(url)
                tasks.create_task(self._send(place, url, outbox, message))
        if self._unsaved:
            await asyncio.to_thread(self._write, self._take_memory())

    def save(self) -> None:
        if self._unsaved:
            self._write(self._take_memory())

    def _outboxes(self) -> dict[str, Outbox]:
        keys = {url: sha256(url.encode()).hexdigest()[:8] for url in self._settings().notify_urls}
        known = self._memory.outboxes
        self._memory.outboxes = {key: known.get(key) or Outbox() for key in keys.values()}
        return {url: self._memory.outboxes[key] for url, key in keys.items()}

    async def _send(self, place: int, url: str, outbox: Outbox, message: list[str]) -> None:
        proxies = self._settings().proxy_environment()
        if fault := await delivery.deliver(url, self._title, "\n".join(message), proxies):
            if not outbox.failures:
                problem = f"URL {place} of CRANKER_NOTIFY {fault}"
                log.warning("notice_undelivered", problem=problem, meaning="it is tried again")
            outbox.failed(unix_time())
        else:
            outbox.delivered(message, unix_time())
            self._unsaved = True
        self._sending.remove(url)

    def _take_memory(self) -> bytes:
        self._unsaved = False
        return msgspec.json.encode(self._memory)

    def _write(self, memory: bytes) -> None:
        draft = self._file.with_suffix(".draft")
        with suppress(OSError):  # a full disk is itself something to tell
            draft.write_bytes(memory)
            draft.replace(self._file)
