"""Looks up transactions' statuses, with the range of slots that "not found" covers."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

import structlog
from solders.signature import Signature

from cranker.chain.errors import ChainError, RpcError
from cranker.chain.replies import Status
from cranker.chain.rpc.node import Node
from cranker.chain.streaks import Streak
from cranker.clock import monotonic
from cranker.rpc.fate import Search, Tip
from cranker.rpc.refusals import NO_HISTORY

log = structlog.get_logger()

_DISTRUST_S = 600.0


@dataclass(frozen=True, slots=True)
class Lookup:
    search: Search
    statuses: Sequence[Status | None]


class Lookups:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._searches = Streak("searching transaction history")
        self._distrusted_until = -inf

    def distrust_recent(self) -> bool:
        """History has shown what recent statuses denied. Returns whether that is news."""
        now = monotonic()
        if news := now >= self._distrusted_until:
            log.info("statuses_need_history", meaning="the node finds none without a search")
            self._distrusted_until = now + _DISTRUST_S
        return news

    async def recent(self, signatures: Sequence[Signature], min_slot: int | None = None) -> Lookup:
        history = monotonic() < self._distrusted_until
        try:
            read = await self._node.statuses(signatures, history=history, min_slot=min_slot)
        except RpcError:
            self._distrusted_until = -inf  # the endpoint that has history may be gone
            raise
        return Lookup(Search.of_recent(read.slot), read.value)

    async def deep(self, signatures: Sequence[Signature], since_slot: int, min_slot: int) -> Lookup:
        """As far back towards `since_slot` as any node can see."""
        try:
            read = await self._node.statuses(signatures, history=True, min_slot=min_slot)
            first_slot = Search.of_recent(read.slot).first_slot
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
        return Lookup(Search(first_slot, read.slot, reliable=True), read.value)

    async def recorded(self, signature: Signature, first: Status | None = None) -> Status | None:
        """A second opinion, from the blocks. If the node gives none, the `first` stands."""
        try:
            landed = await self._node.transaction(signature)
        except ChainError:
            return first
        return Status(landed.slot, landed.failure, confirmed=True) if landed else None

    async def tip(self) -> Tip:
        try:
            position = await self._node.position()
        except ChainError:
            recent = await self._node.latest_blockhash()
            return Tip(recent.slot, None, recent.last_valid_height)
        recent = await self._node.latest_blockhash(binding=False)
        return Tip(max(position.slot, recent.slot), position.block_height, recent.last_valid_height)

    async def _first_slot_in_history(self) -> int:
        try:
            return await self._node.first_available_block()
        except RpcError:
            return 0  # the method is disabled, and the search itself was answered
