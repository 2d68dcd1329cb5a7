"""Fetches the recent blockhash and the fee quotes that signing needs."""

from collections.abc import Awaitable, Callable, Iterable

import structlog
from solders.pubkey import Pubkey

from cranker.chain.errors import ChainError, RpcError
from cranker.chain.replies import Blockhash
from cranker.chain.rpc.node import Node
from cranker.chain.streaks import Streak
from cranker.chain.wakeup import Wakeup
from cranker.clock import monotonic
from cranker.model.events import Emit, FeeQuoted
from cranker.model.records import Shape
from cranker.sending.messages import quote_message

log = structlog.get_logger()

# Fees are quoted all the while we send, and renew the blockhash long before a send has to.
_RENEW_SLOTS = 20
_USABLE_SLOTS = 60
_UNKNOWN_EPOCH_SLOTS = 1_000


class Quoter:
    def __init__(
        self,
        node: Node,
        program_id: Pubkey,
        wallet: Pubkey,
        *,
        slot_s: Callable[[], float],
        emit: Emit,
        read_rent: Callable[[int], Awaitable[None]] | None = None,
    ) -> None:
        """`read_rent` is awaited, with a slot of the epoch, before that epoch's first quote."""
        self._read_rent = read_rent
        self._node, self._program_id, self._wallet = node, program_id, wallet
        self._slot_s, self._emit = slot_s, emit
        self._blockhash: Blockhash | None = None
        self._fetched_at = 0.0
        self._next_epoch_slot: int | None = None
        self._ask_again_slot = 0
        self._shapes: dict[Shape, None] = {}  # the engine asks again for any that it still needs
        self._wakeup = Wakeup()
        self.busy = False  # whether a send may soon need the blockhash
        self.streak = Streak("asking for fees")

    def quote(self, shape: Shape) -> None:
        self._shapes[shape] = None
        self._wakeup.notify()

    async def blockhash(self, max_age_slots: int = _USABLE_SLOTS) -> Blockhash:
        age_s = monotonic() - self._fetched_at
        if self._blockhash is None or age_s > max_age_slots * self._slot_s():
            self._blockhash = await self._node.latest_blockhash()
            self._fetched_at = monotonic()
        return self._blockhash

    async def run(self) -> None:
        while True:
            await self._wakeup.wait()
            shapes, self._shapes = self._shapes, {}
            try:
                await self._quote_all(shapes)
            except ChainError as error:
                self.streak.failed(error)
                self._blockhash = None  # a node quotes nothing for a hash that it does not know

    async def _quote_all(self, shapes: Iterable[Shape]) -> None:
        recent = None
        for shape in shapes:
            if self.busy or self._blockhash is None:
                recent = await self.blockhash(_RENEW_SLOTS)
            elif recent is None:  # one that is not kept for signing costs half the calls
                recent = await self._node.latest_blockhash(binding=False)
            age_slots = (monotonic() - self._fetched_at) / self._slot_s() if self.busy else 0
            await self._find_epoch(recent.slot + int(age_slots))
            message = quote_message(self._program_id, self._wallet, shape, recent.hash)
            lamports = await self._node.fee_for(message)
            self.streak.worked()
            self._emit(FeeQuoted(shape, lamports, self._next_epoch_slot))

    async def _find_epoch(self, slot: int) -> None:
        if slot < self._ask_again_slot:
            return
        try:
            position = await self._node.position()
            slot, next_epoch_slot = position.slot, position.next_epoch_slot
        except RpcError as error:
            # The method is disabled, which must not stop all sending.
            if self._next_epoch_slot or not self._ask_again_slot:
                meaning = "sending cannot pause where an epoch begins and fees may change"
                log.warning("epoch_unknown", problem=str(error), meaning=meaning)
            next_epoch_slot = None
        if self._read_rent:
            await self._read_rent(slot)
        self._next_epoch_slot = next_epoch_slot
        self._ask_again_slot = self._next_epoch_slot or slot + _UNKNOWN_EPOCH_SLOTS
