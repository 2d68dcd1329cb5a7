"""Samples the prices of rivals' winning turns, and the lowest rank that blocks take."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Collection, Sized
from contextlib import suppress
from statistics import median_low

import structlog
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.system_program import ID as SYSTEM_PROGRAM_ID

from cranker.chain.errors import ChainError, RpcError
from cranker.chain.replies import LandedTransaction
from cranker.chain.retries import with_retries
from cranker.chain.rpc.node import Node
from cranker.chain.wakeup import Wakeup
from cranker.clock import monotonic
from cranker.curta import DecodeError, Turn, decode_instruction
from cranker.model.events import Emit, FloorSampled, Winner, WinnersSampled
from cranker.model.fees import price_for
from cranker.model.records import RunKey
from cranker.rpc.refusals import BLOCK_NOT_READY
from cranker.tracking.floors import Floors

log = structlog.get_logger()

_LISTED_SIGNATURES = 100
_FETCHED_TRANSACTIONS = 2
_FLOOR_SLOTS = 3
_MAX_WAITING = 64
_PAUSE_S = 0.25  # bounds what sampling costs, however many runs are contested
_BLOCK_BURST, _BLOCK_INTERVAL_S = 8, 4.0  # a public cluster's blocks are megabytes each
_BLOCK_RETRY_S, _BLOCK_DEADLINE_S = 0.15, 3.0
_TRANSFER = (2).to_bytes(4, "little")


def winner_of(landed: LandedTransaction, program_id: Pubkey, run: Pubkey) -> Winner | None:
    """None unless it turned this run: anyone can name a run in a dear transaction."""
    turns = sent_lamports = 0
    payee = None
    for program, accounts, data in landed.instructions:
        if program == SYSTEM_PROGRAM_ID and data.startswith(_TRANSFER):
            sent_lamports += int.from_bytes(data[4:12], "little")
            payee = next(iter(accounts[1:]), None)
        elif program == program_id and accounts[1:2] == (run,):
            try:
                turns += isinstance(decode_instruction(data), Turn)
            except DecodeError:
                continue
    if landed.failure or not turns or not landed.compute_limit:
        return None
    # A signer that wins and keeps nothing is a fuse. What it passes on is earnings, and no bid.
    owner = payee if landed.balance_changes[landed.signer] <= 0 else None
    tip_lamports = 0 if owner else sent_lamports
    price = price_for(landed.priority_fee_lamports + tip_lamports, landed.compute_limit)
    return Winner(owner or landed.signer, landed.slot, turns, price, tipped=tip_lamports > 0)


class Market:
    def __init__(
        self,
        node: Node,
        program_id: Pubkey,
        wallets: Collection[Pubkey],
        *,
        is_ours: Callable[[Signature], bool],
        emit: Emit,
    ) -> None:
        """`wallets` are all our signers, the fuses among them."""
        self._node, self._program_id, self._wallets = node, program_id, wallets
        self._is_ours, self._emit = is_ours, emit
        self._runs: dict[RunKey, None] = {}
        self._slots: dict[int, None] = {}
        self._winners_wakeup, self._floor_wakeup = Wakeup(), Wakeup()
        self._floors = Floors()
        self._blocks_paid_until = -math.inf

    def sample_winners(self, run: RunKey) -> None:
        if len(self._runs) < _MAX_WAITING:
            self._runs[run] = None
            self._winners_wakeup.notify()

    def sample_floor(self, slot: int = 0) -> None:
        """Always answered. With no slot, no block is read."""
        self._slots[slot] = None
        self._floor_wakeup.notify()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(_serve(self._runs, self._winners_wakeup, self._sample_winners))
            tasks.create_task(_serve(self._slots, self._floor_wakeup, self._sample_floor))

    async def _sample_floor(self) -> None:
        *older, slot = self._slots
        self._slots.clear()
        price, rank = await asyncio.gather(self._least_price(), self._clearing_rank(slot))
        for each in older:
            self._emit(FloorSampled(price, each))
        self._emit(FloorSampled(price, slot, rank))

    async def _least_price(self) -> int:
        try:
            recent = (await self._node.recent_price_minimums())[-_FLOOR_SLOTS:]
        except ChainError as error:
            log.debug("sample_failed", error=str(error))
            return 0
        return median_low([price for _, price in recent] or [0])

    async def _clearing_rank(self, slot: int) -> int:
        now = monotonic()
        if not slot or self._blocks_paid_until - now > (_BLOCK_BURST - 1) * _BLOCK_INTERVAL_S:
            return 0
        self._blocks_paid_until = max(now, self._blocks_paid_until) + _BLOCK_INTERVAL_S
        try:
            async with asyncio.timeout(_BLOCK_DEADLINE_S):
                # Before then, a slot that was skipped looks like one that is too new.
                with suppress(RpcError):
                    while await self._node.confirmed_slot() < slot:  # noqa: ASYNC110
                        await asyncio.sleep(_BLOCK_RETRY_S)
                block = await with_retries(
                    lambda: self._node.block(slot),
                    attempts=3,
                    first_s=_BLOCK_RETRY_S,
                    when=lambda e: isinstance(e, RpcError) and e.code == BLOCK_NOT_READY,
                )
        except (ChainError, TimeoutError) as error:
            log.debug("sample_failed", error=str(error) or "no block in time")
            return 0
        return self._floors.clearing_rank(block) if block else 0

    async def _sample_winners(self) -> None:
        run = next(iter(self._runs))
        del self._runs[run]
        try:
            winners = await self._winners(run)
        except ChainError as error:
            log.debug("sample_failed", error=str(error))
            winners = []
        self._emit(WinnersSampled(run, tuple(winners)))

    async def _winners(self, run: RunKey) -> list[Winner]:
        listed = await self._node.signatures_for(run.address, limit=_LISTED_SIGNATURES)
        theirs = [
            info
            for info in listed
            if not info.failed
            and info.slot >= run.opened_slot
            and not self._is_ours(info.signature)
        ]
        winners = []
        for info in theirs[:_FETCHED_TRANSACTIONS]:
            landed = await self._node.transaction(info.signature)
            winner = winner_of(landed, self._program_id, run.address) if landed else None
            if winner and winner.signer not in self._wallets:
                winners.append(winner)
        return winners


async def _serve(waiting: Sized, wakeup: Wakeup, sample: Callable[[], Awaitable[None]]) -> None:
    while True:
        if not waiting:
            await wakeup.wait()
            continue
        await sample()
        await asyncio.sleep(_PAUSE_S)
