"""Asks, when nothing lands, whether the chain charges more than the node quotes.

A fuse holds little more than the quoted fee. Leaders drop what it cannot pay for without a trace,
so no status and no audit shows the cause.
"""

import asyncio
from collections.abc import Callable

import structlog
from solders.pubkey import Pubkey
from solders.transaction import Transaction

from cranker.chain.errors import ChainError
from cranker.chain.rpc.node import Node
from cranker.chain.wakeup import Wakeup
from cranker.model.actions import Action, Book, RunChanged
from cranker.model.events import Event
from cranker.model.fees import LARGEST
from cranker.model.reasons import Reason
from cranker.model.records import Booking, Outcome
from cranker.sending.messages import quote_message

log = structlog.get_logger()

_PAUSE_S = 30.0  # bounds the calls, however many runs stall


class FeeCheck:
    def __init__(self, node: Node, program_id: Pubkey, payer: Callable[[], Pubkey]) -> None:
        self._node, self._program_id, self._payer = node, program_id, payer
        self._wakeup = Wakeup()
        self.trouble: str | None = None

    def saw(self, fact: Event | Action) -> None:
        match fact:
            case RunChanged(reason=Reason.STALLED):
                self._wakeup.notify()
            case Book(Booking(signed, Outcome.WON)) if signed.order.turn_count:
                self.trouble = None

    async def run(self) -> None:
        while True:
            await self._wakeup.wait()
            try:
                await self.compare()
            except ChainError as error:
                log.debug("sample_failed", error=str(error))
            await asyncio.sleep(_PAUSE_S)

    async def compare(self) -> None:
        """The simulated turn names no real run and fails, but is charged like any other."""
        recent = await self._node.latest_blockhash(binding=False)
        message = quote_message(self._program_id, self._payer(), LARGEST, recent.hash)
        charged = (await self._node.simulate(Transaction.new_unsigned(message))).fee_lamports
        quoted = await self._node.fee_for(message)  # second, so that a true rise is no misquote
        if charged is None or charged <= quoted:
            self.trouble = None
            return
        if self.trouble is None:
            log.warning(
                "fees_misquoted",
                quoted_lamports=quoted,
                charged_lamports=charged,
                meaning="fuses hold only the quoted fee, so nothing lands; use another provider",
            )
        self.trouble = (
            f"the node quotes {quoted:,} lamports for the largest turn, "
            f"but the chain charges {charged:,}"
        )
