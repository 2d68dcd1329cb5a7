"""The daemon under measurement: its memory, its loop's lag, and its books against the chain's."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.measures import quantile_bound
from cranker.localnet.books import Books
from tests.support.daemon import Daemon

_SAMPLE_S = 0.2
_LAST_LANDING_SLOTS = 4
_SETTLING_S = 20


def peak_mb_of(pid: int) -> float:
    """The kernel's own mark, which no spike slips past; off Linux, what is resident now."""
    with suppress(OSError):
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1_024 / 1e6
    with suppress(psutil.NoSuchProcess):
        return float(psutil.Process(pid).memory_info().rss / 1e6)
    return 0.0


class Subject(Daemon):
    def __init__(self, net: Any, wallets: Any, folder: Any, **variables: Any) -> None:
        super().__init__(net, wallets, folder, **variables)
        self._net = net
        self.peak_mb = 0.0

    async def __aenter__(self) -> "Subject":
        await self.start()
        self._sampler = asyncio.create_task(self._sample_memory())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._sampler.cancel()
        await self.kill()

    def processes(self) -> list[psutil.Process]:
        """The daemon and its workers."""
        if self.process.returncode is None:
            with suppress(psutil.NoSuchProcess):
                daemon = psutil.Process(self.process.pid)
                return [daemon, *daemon.children(recursive=True)]
        return []

    def resident_mb(self) -> float:
        """Pages that the processes share are counted once for each."""
        total_bytes = 0
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                total_bytes += process.memory_info().rss
        return total_bytes / 1e6

    def processor_s(self) -> float:
        """Of the daemon, its workers, and those that have ended."""
        total_s = 0.0
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                used = process.cpu_times()
                total_s += used.user + used.system + used.children_user + used.children_system
        return total_s

    async def lag_p99_ms(self) -> float | None:
        """An upper bound. Only the daemon can see its own loop, so this is its histogram's."""
        buckets = {
            float(sample.labels["le"]) * 1_000: sample.value
            for sample in await self.samples()
            if sample.name == "cranker_event_loop_lag_seconds_bucket"
        }
        return quantile_bound(buckets, 0.99)

    async def finish(self) -> tuple[Books, dict[str, int]]:
        """Stops it, and returns the chain's books and the totals of `cranker report --json`."""
        if code := await self.stop():
            raise RuntimeError(f"the daemon exited with {code}")
        await self._net.wait_slots(_LAST_LANDING_SLOTS)
        books, reported = await self._net.books(self.wallets), await self.totals()
        left_journalled = any(event["unsettled"] for event in self.events("stopped"))
        if left_journalled and reported != books.totals():
            await self._settle_journal()
            books, reported = await self._net.books(self.wallets), await self.totals()
        return books, reported

    async def _settle_journal(self) -> None:
        """What lands after a stop is booked at the next start, which here sends nothing."""
        self.variables["max_loss"] = 0
        await self.start()
        await self.until(lambda: self.events("starting"))
        deadline = time.monotonic() + _SETTLING_S
        while time.monotonic() < deadline:
            if await self.totals() == (await self._net.books(self.wallets)).totals():
                break
        await self.stop()

    async def _sample_memory(self) -> None:
        while True:
            self.peak_mb = max(self.peak_mb, self.resident_mb())
            await asyncio.sleep(_SAMPLE_S)
