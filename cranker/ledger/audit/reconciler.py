"""Reads the wallets' balances every minute, or when asked, and has each one audited."""

import asyncio
from collections.abc import Callable, Sequence

import structlog
from msgspec.structs import replace
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.chain.accounts import PayersRead
from cranker.chain.errors import ChainError
from cranker.chain.keys.fuses import fuse_keys
from cranker.chain.rpc.node import Node
from cranker.chain.streaks import Streak
from cranker.chain.wakeup import Wakeup
from cranker.clock import monotonic
from cranker.ledger.audit.auditor import Auditor
from cranker.ledger.errors import LedgerError
from cranker.model.backoff import backoff_s
from cranker.model.events import Audited, Emit, ReserveQuoted

log = structlog.get_logger()

_INTERVAL_S = 60.0
_FIRST_RETRY_S = 0.5
_MAX_RETRY_S = 10.0
_LONGEST_REST_S = 600.0  # a node's history must still reach back to the last audit


class Reconciler:
    def __init__(
        self,
        node: Node,
        auditor: Auditor | None,
        wallets: Sequence[Keypair],
        *,
        emit: Emit,
        interval_s: float = _INTERVAL_S,
        payers_read: PayersRead = lambda *_: None,
    ) -> None:
        """With no auditor, balances are passed on as they are read."""
        self._node, self._auditor, self._payers_read = node, auditor, payers_read
        self._fuses = {key.pubkey(): [fuse.pubkey() for fuse in fuse_keys(key)] for key in wallets}
        self._emit, self._interval_s = emit, interval_s
        self.streak = Streak("reading balances")
        self._wakeup = Wakeup()
        self._slot = 0
        self._rent_slot = -1
        self._audits: dict[Pubkey, Audited] = {}
        self._firsts: list[Audited] | None = []  # until every wallet has had one
        self._at_rest: set[Pubkey] = set()  # whose last two audits found the same balances

    def hurry(self) -> None:
        self._wakeup.notify()

    async def run(self) -> None:
        failures = 0
        while True:
            if await self.reconcile():
                failures = 0
                await self._until_due()
            else:
                failures += 1
                await asyncio.sleep(backoff_s(failures, _FIRST_RETRY_S, _MAX_RETRY_S))

    async def _until_due(self) -> None:
        """A look at balances that have not moved takes half the calls of an audit."""
        latest_at = monotonic() + _LONGEST_REST_S
        while not await self._wakeup.wait(self._interval_s):
            if monotonic() >= latest_at or not await self._unmoved():
                return
            for last in self._audits.values():  # which still holds, less its findings
                self._emit(Audited(last.wallet, last.slot, last.balance_lamports, fuses=last.fuses))

    async def _unmoved(self) -> bool:
        if self._at_rest != self._fuses.keys():
            return False
        try:
            return all([self._as_audited(await self._read(w, binding=False)) for w in self._fuses])
        except ChainError:
            return False

    def _as_audited(self, seen: Audited) -> bool:
        last = self._audits.get(seen.wallet)
        return last is not None and (
            (last.balance_lamports, last.fuses) == (seen.balance_lamports, seen.fuses)
        )

    async def reconcile(self, min_slot: int = 0) -> bool:
        self._slot = max(self._slot, min_slot)
        if not await self._knows_rent():
            return False
        if self._firsts is None:
            return all(await asyncio.gather(*(self._audit(w, self._emit) for w in self._fuses)))
        # One wallet's past counts against what all may lose, so the first audits go out together.
        audits = [self._audit(w, self._firsts.append) for w in self._fuses if w not in self._audits]
        if not all(await asyncio.gather(*audits)):
            return False
        firsts, self._firsts = self._firsts or [], None
        limits = next((each.limits for each in reversed(firsts) if each.limits), None)
        for audited in firsts:
            self._emit(replace(audited, limits=limits))
        return True

    async def read_rent(self, min_slot: int) -> None:
        """Call it as each epoch begins, which is when a cluster may change its rent."""
        read = await self._node.reserve_lamports(min_slot)
        if read.slot >= self._rent_slot:
            self._rent_slot = read.slot
            if self._auditor:
                self._auditor.ledger.note_rent(read.value)
            self._emit(ReserveQuoted(read.value))

    async def _knows_rent(self) -> bool:
        try:
            if self._rent_slot < 0:
                await self.read_rent(self._slot)
        except ChainError as error:
            self.streak.failed(error)
        return self._rent_slot >= 0

    async def _audit(self, wallet: Pubkey, emit: Callable[[Audited], None]) -> bool:
        try:
            audited = seen = await self._read(wallet)
            if self._auditor:
                audited = await self._auditor.check(
                    wallet,
                    seen.slot,
                    seen.balance_lamports,
                    seen.fuses,
                    read_again=lambda: self._read(wallet),
                )
        except (ChainError, LedgerError, TimeoutError) as error:
            log.info(
                "audit_postponed", wallet=wallet, cause=str(error) or "statuses cannot be read"
            )
            return False
        self._slot = max(self._slot, audited.slot)
        at_rest = self._as_audited(audited) and not audited.catching_up
        (self._at_rest.add if at_rest else self._at_rest.discard)(wallet)
        self._audits[wallet] = audited
        emit(audited)
        return True

    async def _read(self, wallet: Pubkey, *, binding: bool = True) -> Audited:
        fuses = self._fuses[wallet]
        try:
            read = await self._node.accounts(
                [wallet, *fuses],
                length=0,
                commitment="confirmed",
                min_slot=self._slot,
                one_slot=True,
                binding=binding,
            )
        except ChainError as error:
            self.streak.failed(error)
            raise
        self.streak.worked()
        self._payers_read([wallet, *fuses], read.value)
        balance, *others = (account.lamports if account else 0 for account in read.value)
        return Audited(wallet, read.slot, balance, fuses=dict(zip(fuses, others, strict=True)))
