"""Looks up transactions' statuses, with the range of slots that "not found" covers."""

from collections.abc import Sequence
from dataclasses import dataclass

from solders.signature import Signature

from cranker.chain.errors import ChainError, RpcError
from cranker.chain.node import Node
from cranker.chain.refusals import NO_HISTORY
from cranker.chain.replies import Position, Status
from cranker.chain.streaks import Streak

# A validator must remember a transaction for a blockhash's life, or it would run it twice.
_CACHED_SLOTS = 150
_LONGEST_LIFE_BLOCKS = 300  # of a blockhash: twice what clusters give


@dataclass(frozen=True, slots=True)
class Lookup:
    """Statuses. A transaction that is not found did not land from `first_slot` to `slot`."""

    first_slot: int
    slot: int
    statuses: Sequence[Status | None]


class Lookups:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._searches = Streak("searching transaction history")

    async def recent(self, signatures: Sequence[Signature], min_slot: int | None = None) -> Lookup:
        read = await self._node.statuses(signatures, min_slot=min_slot)
        return Lookup(read.slot - _CACHED_SLOTS, read.slot, read.value)

    async def deep(self, signatures: Sequence[Signature], since_slot: int, min_slot: int) -> Lookup:
        """As far back towards `since_slot` as any node can see."""
        try:
            read = await self._node.statuses(signatures, history=True, min_slot=min_slot)
            first_slot = read.slot - _CACHED_SLOTS
            if first_slot > since_slot and None in read.value:
                first_slot = min(first_slot, await self._first_slot_in_history())
        except ChainError as error:
            if not (isinstance(error, RpcError) and error.code == NO_HISTORY):
                # Providers word a lasting refusal in many ways, but it repeats.
                self._searches.failed(error)
                if not self._searches.lasting:
                    raise
            return await self.recent(signatures, min_slot)
        self._searches.worked()
        return Lookup(first_slot, read.slot, read.value)

    async def position(self) -> Position:
        """Where getEpochInfo is disabled, a new blockhash shows a height that has surely passed."""
        try:
            return await self._node.position()
        except RpcError:
            recent = await self._node.latest_blockhash()
            return Position(recent.slot, recent.last_valid_height - _LONGEST_LIFE_BLOCKS)

    async def _first_slot_in_history(self) -> int:
        try:
            return await self._node.first_available_block()
        except RpcError:
            return 0  # the method is disabled, and the search itself was answered
