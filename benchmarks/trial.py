"""What every case does: start a cluster and daemons, watch a window of slots, check the books."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from solders.keypair import Keypair
from solders.pubkey import Pubkey

from benchmarks.clusters import Cluster, Scene, cluster_for
from benchmarks.results import Figure, Result, check
from benchmarks.subject import Subject
from cranker.curta import RunState
from cranker.localnet.books import Books
from tests.support.waiting import until

PATIENCE_S = 30  # for a first transaction to land

_QUICK_SLOTS = 12
_SLOTS_A_WAIT = 50  # each wait has a deadline
_LOG_TAIL_LINES = 60


@dataclass(frozen=True)
class Options:
    seed: int = 0
    slots: int | None = None
    quick: bool = False
    baseline: bool = True

    def fit(self, scene: Scene) -> Scene:
        return replace(scene, slots=self.slots or (_QUICK_SLOTS if self.quick else scene.slots))


class Trial:
    """One case as it runs. It fills in `result`."""

    def __init__(self, result: Result, options: Options) -> None:
        self.result, self.options = result, options
        self.books_agree: list[bool] = []

    def add(self, *figures: Figure) -> None:
        self.result.figures += figures

    def conclude(self) -> None:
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
            try:
                async with daemon:
                    yield daemon
            finally:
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


async def first_landing(net: Cluster, wallets: Sequence[Keypair]) -> int:
    """The slot of the first transaction to land, won or not. If none does, that of the call."""
    began = await net.slot()

    async def landed() -> list[Any]:
        return (await net.books(wallets)).entries

    try:
        return min(entry.slot for entry in await until(landed, PATIENCE_S))
    except TimeoutError:
        return began


async def watch(net: Cluster, wallets: Sequence[Keypair], slots: int) -> range:
    """Waits out a window that begins with the first landing, and returns its slots."""
    first = await first_landing(net, wallets)
    await reach(net, first + slots)
    return range(first, first + slots)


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
