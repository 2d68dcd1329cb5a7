"""What others pay: the winners of a run's latest turns, and the lowest price that blocks take."""

import asyncio
from collections.abc import Callable, Collection
from statistics import median_low

import structlog
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.system_program import ID as SYSTEM_PROGRAM_ID

from cranker.chain.errors import ChainError
from cranker.chain.node import Node
from cranker.chain.replies import LandedTransaction
from cranker.chain.waking import Alarm
from cranker.curta import DecodeError, Turn, decode_instruction
from cranker.model.events import Emit, FloorSampled, Winner, WinnersSampled
from cranker.model.records import RunKey

log = structlog.get_logger()

_LISTED_SIGNATURES = 100
_FETCHED_TRANSACTIONS = 2
_FLOOR_SLOTS = 3
_MAX_WAITING = 64
_PAUSE_S = 0.25  # bounds what sampling costs, however many runs are contested
_TRANSFER = (2).to_bytes(4, "little")


def winner_of(landed: LandedTransaction, program_id: Pubkey, run: Pubkey) -> Winner | None:
    """None unless it turned this run: anyone can name a run in a dear transaction."""
    turns = tip_lamports = 0
    for program, accounts, data in landed.instructions:
        if program == SYSTEM_PROGRAM_ID and data.startswith(_TRANSFER):
            tip_lamports += int.from_bytes(data[4:12], "little")
        elif program == program_id and accounts[1:2] == (run,):
            try:
                turns += isinstance(decode_instruction(data), Turn)
            except DecodeError:
                continue
    if landed.failure or not turns or not landed.compute_limit:
        return None
    price = (landed.priority_fee_lamports + tip_lamports) * 1_000_000 // landed.compute_limit
    return Winner(landed.signer, landed.slot, turns, price)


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
        self._node, self._program_id, self._wallets = node, program_id, wallets
        self._is_ours, self._emit = is_ours, emit
        self._runs: dict[RunKey, None] = {}
        self._floor_wanted = False
        self._alarm = Alarm()

    def sample_winners(self, run: RunKey) -> None:
        if len(self._runs) < _MAX_WAITING:
            self._runs[run] = None
            self._alarm.ring()

    def sample_floor(self) -> None:
        self._floor_wanted = True
        self._alarm.ring()

    async def run(self) -> None:
        while True:
            if not (self._floor_wanted or self._runs):
                await self._alarm.wait()
                continue
            try:
                await (self._sample_floor() if self._floor_wanted else self._sample_winners())
            except ChainError as error:
                log.debug("sample_failed", error=str(error))
            await asyncio.sleep(_PAUSE_S)

    async def _sample_floor(self) -> None:
        self._floor_wanted = False
        prices = [0]
        try:
            recent = (await self._node.recent_price_minimums())[-_FLOOR_SLOTS:]
            prices = [price for _, price in recent] or prices
        finally:
            # With no answer the engine falls back on raising its price blindly.
            self._emit(FloorSampled(median_low(prices)))

    async def _sample_winners(self) -> None:
        run = next(iter(self._runs))
        del self._runs[run]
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
        self._emit(WinnersSampled(run, tuple(winners)))
