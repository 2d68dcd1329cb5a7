"""The leader schedule and the validators' addresses, fetched seldom and kept."""

import math
from collections.abc import Sequence

from cranker.chain.errors import RpcError
from cranker.chain.leaders import Schedule, TpuAddress, may_dial
from cranker.chain.node import Node
from cranker.chain.refusals import METHOD_NOT_FOUND
from cranker.clock import monotonic

_SCHEDULE_SLOTS = 2_000
# A node knows only this epoch's leaders and the next one's, and an epoch may be this short.
_SHORTEST_EPOCH_SLOTS = 32
_ADDRESSES_LIFE_S = 300.0  # the reply is megabytes on a public cluster

NO_SCHEDULE = "the leader schedule is not known"
NO_ADDRESS = "a leader announces no QUIC address"
FORBIDDEN_ADDRESS = "a leader's address is not public, and is not dialled"


class Directory:
    def __init__(self, node: Node, rpc_urls: Sequence[str]) -> None:
        self._node, self._rpc_urls = node, rpc_urls
        self._schedule = Schedule()
        self._addresses: dict[str, TpuAddress] = {}
        self._verdicts: dict[str, TpuAddress | str] = {}
        self._addresses_at = -math.inf

    def switch(self, rpc_urls: Sequence[str]) -> None:
        """What one node said is not judged by the address of another."""
        self._rpc_urls = rpc_urls
        self._addresses, self._verdicts, self._addresses_at = {}, {}, -math.inf

    def address(self, slot: int) -> TpuAddress | str:
        """Where this slot's leader may be dialled, or why it cannot be."""
        leader = self._schedule.leader(slot)
        if leader is None or self._addresses_at == -math.inf:
            return NO_SCHEDULE
        if leader not in self._addresses:
            return NO_ADDRESS
        if leader not in self._verdicts:
            address = self._addresses[leader]
            allowed = may_dial(address, self._rpc_urls)
            self._verdicts[leader] = address if allowed else FORBIDDEN_ADDRESS
        return self._verdicts[leader]

    async def refresh(self, slot: int) -> bool:
        """Fetch what has grown old, and say whether anything had. Raises ChainError."""
        schedule_is_old = not self._schedule.is_fresh(slot)
        if schedule_is_old:
            # From a little before, since the slot that we are given may yet step back.
            self._schedule = await self._fetch_schedule(max(0, slot - 4))
        addresses_are_old = monotonic() - self._addresses_at > _ADDRESSES_LIFE_S
        if addresses_are_old:
            self._addresses = await self._node.tpu_addresses()
            self._verdicts, self._addresses_at = {}, monotonic()
        return schedule_is_old or addresses_are_old

    async def _fetch_schedule(self, first_slot: int) -> Schedule:
        try:
            return await self._node.slot_leaders(first_slot, _SCHEDULE_SLOTS)
        except RpcError as error:
            if error.code == METHOD_NOT_FOUND:
                raise
        return await self._node.slot_leaders(first_slot, _SHORTEST_EPOCH_SLOTS)
