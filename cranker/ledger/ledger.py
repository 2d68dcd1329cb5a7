"""The daemon's asynchronous interface to the journal and the books."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Self, TypeVar

from solders.hash import Hash
from solders.pubkey import Pubkey

from cranker.chain.pauses import timeout_excusing_pauses
from cranker.clock import unix_time
from cranker.ledger.errors import LedgerError, OthersLedger
from cranker.ledger.journal import backoffs, downtime, entries
from cranker.ledger.retention import rollup
from cranker.ledger.retention.rollup import Retention
from cranker.ledger.storage.writer import Work, Writer
from cranker.model.events import LedgerChanged
from cranker.model.records import Backoff, Booking, Recovered, Signed

__all__ = ["Ledger", "LedgerError"]

T = TypeVar("T")

WRITE_DEADLINE_S = 20.0
CLOSE_DEADLINE_S = 3.0


class Ledger:
    """The open ledger. `async with` locks the state folder and fills in `recovered`.

    Everything is written in the order of the calls. `emit` is called on the event loop.
    """

    def __init__(
        self,
        state_dir: Path,
        emit: Callable[[LedgerChanged], object],
        *,
        clock: Callable[[], float] = unix_time,
        retention: Retention = Retention(),  # noqa: B008 (it is frozen)
        boot: downtime.Boot | None = None,
    ) -> None:
        self.recovered = Recovered()
        self.clock = clock
        self._state_dir = state_dir
        self._emit = emit
        self._retention = retention
        self._boot = boot or downtime.this_boot(clock())
        self._redated = False
        self._refusal: str | None = None

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._writer = Writer(self._state_dir, self._upkeep, self._state_from_thread)
        try:
            await asyncio.wrap_future(self._writer.opened)
            self.recovered = await self.transact(self._recover)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        # A booking that cannot be written by now is still in the journal for the next start.
        self._writer.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_DEADLINE_S):
                await asyncio.wrap_future(self._writer.closed)

    @property
    def unwritten_bookings(self) -> int:
        return self._writer.unwritten

    async def genesis_hash(self) -> Hash | None:
        """The cluster that these books belong to, unless they are new."""
        cluster = await self.transact(lambda db: entries.fact(db, "cluster"))
        return None if cluster is None else Hash.from_string(cluster)

    async def bind(self, genesis_hash: Hash, program_id: Pubkey) -> None:
        """Tie new books to a cluster and a program, and refuse books that belong to others."""
        cluster, program = await self.transact(
            lambda db: entries.bind(db, str(genesis_hash), str(program_id))
        )
        if cluster != str(genesis_hash):
            raise OthersLedger(
                f"the ledger {self._writer.path} belongs to the cluster with genesis hash "
                f"{cluster}, not {genesis_hash}; correct CRANKER_RPC_URL, or give this cluster "
                "its own CRANKER_STATE_DIR"
            )
        if program != str(program_id):
            raise OthersLedger(
                f"the ledger {self._writer.path} belongs to program {program}, not {program_id}; "
                "correct CRANKER_PROGRAM_ID, or give this program its own CRANKER_STATE_DIR"
            )

    async def journal(self, batch: Sequence[Signed]) -> None:
        """On return these are on disk and may be sent. After LedgerError they must not be."""
        held = tuple(batch)
        await self.transact(lambda db: entries.journal(db, held))

    def book(self, booking: Booking) -> None:
        """Never blocks or fails: what cannot be written now is kept until it can."""
        self._writer.post(lambda db: entries.book(db, booking))

    def remember(self, backoff: Backoff) -> None:
        """Never blocks or fails. It is dropped only if thousands of writes are waiting."""
        self._writer.offer(lambda db: backoffs.remember(db, backoff))

    def note_rent(self, lamports: int) -> None:
        """The rent-exempt minimum, which a report needs to tell what a fuse can spend."""
        self._writer.offer(lambda db: entries.set_fact(db, entries.RENT, str(lamports)))

    def configure(self, archive_days: int | None, monthly_cost_lamports: int) -> None:
        """The cost is stored for reports that are made without the daemon's settings."""
        self._retention = replace(self._retention, archive_days=archive_days)
        self.offer(
            lambda db: entries.set_fact(db, entries.MONTHLY_COST, str(monthly_cost_lamports))
        )

    def offer(self, work: Work[None]) -> bool:
        """Have `work` done without waiting for it. False if thousands of writes are waiting."""
        return self._writer.offer(work)

    async def transact(self, work: Work[T]) -> T:
        """Run `work` on the writer's connection, all of it or none, after all earlier calls."""
        try:
            async with timeout_excusing_pauses(WRITE_DEADLINE_S):
                return await asyncio.wrap_future(self._writer.submit(work))
        except TimeoutError:
            reason = (
                f"cannot use the ledger {self._writer.path}: "
                f"its disk has not finished a write in {WRITE_DEADLINE_S:g} s"
            )
            self._set_state(reason)
            raise LedgerError(reason) from None

    def _recover(self, db: sqlite3.Connection) -> Recovered:
        downtime.redate(db, self._boot, self.clock())
        self._redated = True
        return entries.recover(db, self.clock())

    def _upkeep(self, db: sqlite3.Connection) -> bool:
        """Nothing is forgotten for its age before that age is known."""
        return not self._redated or rollup.step(db, self._retention, self.clock())

    def _state_from_thread(self, refusal: str | None) -> None:
        with suppress(RuntimeError):  # a write that hung has outlived the loop
            self._loop.call_soon_threadsafe(self._set_state, refusal)

    def _set_state(self, refusal: str | None) -> None:
        if refusal != self._refusal:
            self._refusal = refusal
            self._emit(LedgerChanged(refusal is None, refusal or "the ledger is writable again"))
