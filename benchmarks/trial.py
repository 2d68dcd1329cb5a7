"""What every case does: start a cluster and daemons, watch a window of slots, check the books."""

import asyncio
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from solders.keypair import Keypair
from solders.pubkey import Pubkey

from benchmarks.clusters import Cluster, Scene, cluster_for
from benchmarks.meter import Reading, Window
from benchmarks.results import Figure, Result, Target, check
from benchmarks.subject import Subject
from cranker.curta import RunState
from cranker.localnet.books import Books
from tests.support.waiting import until

PATIENCE_S = 30  # for a first transaction to land
MEMORY = "peak resident memory, MB"
RPC_ONLY = {"direct": "false"}

_MOST_MB = 250
_QUICK_SLOTS = 12
_SLOTS_A_WAIT = 50  # each wait has a deadline
_LOG_TAIL_LINES = 60


@dataclass(frozen=True)
class Options:
    seed: int = 0
    slots: int | None = None
    quick: bool = False
    baseline: bool = True
    python: str | None = None  # of another installation, whose daemon is measured in place of ours
    jobs: int = 1  # cases at once
    checkpoint: Path | None = None  # for real inference, in place of a seeded model

    def fit(self, scene: Scene) -> Scene:
        if self.quick:
            scene = replace(scene, slots=_QUICK_SLOTS, warm_up_slots=0)
        return replace(scene, slots=self.slots or scene.slots)


class Trial:
    """One case as it runs. It fills in `result`."""

    def __init__(self, result: Result, options: Options) -> None:
        self.result, self.options = result, options
        self.books_agree: list[bool] = []
        self.judges_total_memory = True
        self._peaks_mb: list[float] = []

    def add(self, *figures: Figure) -> None:
        self.result.figures += figures

    def conclude(self) -> None:
        if self._peaks_mb and self.judges_total_memory:
            self.add(Figure(MEMORY, max(self._peaks_mb), Target("<", _MOST_MB), style=".0f"))
        if self.books_agree:
            self.add(check("report equals the chain's books", all(self.books_agree)))
        if not self.result.missed:
            self.result.log_tail = []

    @asynccontextmanager
    async def cluster(self, scene: Scene) -> AsyncIterator[Any]:
        async with cluster_for(scene, self.options.seed) as net:
            yield net
            self.result.late_slots += await net.count("late_slots")

    @asynccontextmanager
    async def daemon(
        self, net: Cluster, wallets: list[Keypair], kind: type[Subject] = Subject, **variables: Any
    ) -> AsyncIterator[Subject]:
        """Returns as soon as the process exists. `variables` are its only other settings."""
        with tempfile.TemporaryDirectory(prefix="cranker-benchmark-") as folder:
            daemon = kind(net, wallets, folder, **variables)
            daemon.python = self.options.python or sys.executable
            try:
                async with daemon:
                    yield daemon
            finally:
                self._peaks_mb.append(daemon.peak_mb)
                self.result.log_tail += daemon.output.splitlines()[-_LOG_TAIL_LINES:]

    async def finish(self, daemon: Subject) -> Books:
        """Stops the daemon, compares its books with the chain's, and returns the chain's."""
        books, reported = await daemon.finish()
        self.books_agree.append(reported == books.totals())
        failures = {str(error): count for error, count in books.failures.items()}
        self.result.details.setdefault("books", []).append(
            {"chain": books.totals(), "report": reported, "failures": failures}
        )
        return books


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    measure: Callable[[Trial], Awaitable[None]]


async def first_landing(net: Cluster, wallets: Sequence[Keypair]) -> int | None:
    """The slot of the first turn to land, won or not, if one does."""

    async def landed() -> list[int]:
        return [entry.slot for entry in (await net.books(wallets)).entries if not entry.funding]

    try:
        return min(await until(landed, PATIENCE_S))
    except TimeoutError:
        return None


async def watch(
    net: Cluster, wallets: Sequence[Keypair], slots: int, warm_up_slots: int = 0
) -> Window:
    """Waits out a window that begins a warm-up after the first landing, or now if none comes."""
    start = await Reading.of(net)
    if (first := await first_landing(net, wallets)) is None:
        first = start.slot
    else:
        first += warm_up_slots
        await reach(net, first)
        start = await Reading.of(net)
    await reach(net, first + slots)
    return Window.between(start, await Reading.of(net), range(first, first + slots))


async def reach(net: Cluster, slot: int) -> None:
    while (left := slot - await net.slot()) > 0:
        await net.wait_slots(min(left, _SLOTS_A_WAIT))


async def seconds_to_first_win(
    net: Cluster, wallets: Sequence[Keypair], since_s: float
) -> float | None:
    """Until the slot that holds it has ended, which is when readers can see it."""

    async def won() -> int:
        return (await net.books(wallets, entries=False)).turns_won

    try:
        await until(won, PATIENCE_S)
    except TimeoutError:
        return None
    return time.monotonic() - since_s


async def require_running(net: Cluster, runs: Sequence[Pubkey]) -> None:
    heads = await asyncio.gather(*(net.run_head(run) for run in runs))
    if any(head.state is not RunState.RUNNING for head in heads):
        raise RuntimeError("a run ended inside the window; measure fewer slots")
