"""Notices a node whose replies stand still while its websocket goes on announcing slots."""

import asyncio
from collections import deque
from contextlib import suppress

from solders.pubkey import Pubkey

from cranker.chain.errors import ChainError
from cranker.chain.pubsub.subscriptions import Subscriptions
from cranker.chain.rpc.node import Node
from cranker.chain.wakeup import Wakeup
from cranker.clock import monotonic

# With `slots.STILL_S` this is under 30 s, and no more than two reads fall between two audits.
OVERDUE_S = 21.0

_GAP_S = 1.0
_SICK_GAP_S = 5.0
_MAX_SLOTS_KEPT = 4_096


class StallDetector:
    """Reads one account whenever no reply has reached a slot announced `overdue_s` ago.

    The endpoint judges the replies. With no websocket, the frequent scans serve the same end.
    """

    def __init__(
        self, node: Node, subscriptions: Subscriptions, *, overdue_s: float = OVERDUE_S
    ) -> None:
        self._node, self._overdue_s = node, overdue_s
        self._announced: deque[tuple[float, int]] = deque(maxlen=_MAX_SLOTS_KEPT)
        self._due_slot = 0
        self._wakeup = Wakeup()
        subscriptions.on_slots(self._slot_began)

    async def run(self) -> None:
        while True:
            await self._wakeup.wait()
            healthy = sum(endpoint.healthy for endpoint in self._node.endpoints)
            # While another endpoint can serve, the daemon is ready whatever this would find.
            if healthy <= 1 and self._node.slot_read < self._due_slot:
                with suppress(ChainError):
                    await self._node.accounts([Pubkey.default()], length=0)
                await asyncio.sleep(_GAP_S if healthy else _SICK_GAP_S)

    def _slot_began(self, slot: int) -> None:
        now = monotonic()
        self._announced.append((now, slot))
        while self._announced[0][0] < now - self._overdue_s:
            _, self._due_slot = self._announced.popleft()
        if self._node.slot_read < self._due_slot:
            self._wakeup.notify()
