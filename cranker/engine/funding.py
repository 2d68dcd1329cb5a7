"""Assigns a fuse to a line, and has the wallet fund fuses when none is ready."""

from dataclasses import dataclass

from solders.pubkey import Pubkey

from cranker.engine.fuses import Fuse, Fuses
from cranker.engine.line import Ladder
from cranker.engine.link import Link
from cranker.engine.orders import Orders
from cranker.engine.results import Results
from cranker.engine.run import Run
from cranker.model.actions import Resend, Send
from cranker.model.reasons import Reason, Unfused
from cranker.model.records import Order

_FUNDED_AT_ONCE = 6  # one for the line, and spares for the gaps that come before it cools
_KEPT_FLOATS = 2  # stay in the wallet and the limit: for the line's first turn, and for a sweep
_LIFETIME_SLOTS = 160  # of a blockhash, with a margin


@dataclass(slots=True)
class _Funding:
    order: Order
    ladder: Ladder
    first_sent_at: float
    sent_at: float


class Funder:
    def __init__(self, fuses: Fuses, orders: Orders, results: Results, link: Link) -> None:
        self._fuses, self._orders, self._results, self._link = fuses, orders, results, link
        self._latest: dict[Pubkey, _Funding] = {}  # by wallet

    def overdue(self, wallet: Pubkey | None, sent_before: float) -> Ladder | None:
        """The ladder that waits for funding which has had the time to land, if one does."""
        funding = self._pending(wallet) if wallet else None
        return funding.ladder if funding and funding.first_sent_at <= sent_before else None

    def fuse_for(
        self, run: Run, wallet: Pubkey, ladder: Ladder, now: float
    ) -> Fuse | Unfused | Send | Resend | None:
        """A fuse, the send that will make one ready, why there can be none, or None to wait."""
        fuses, slot = self._fuses, run.slot
        if wallet in fuses.shared:
            return Unfused.SHARED
        target = ladder.float_lamports(run.failures)
        least = ladder.top_fee_lamports
        if run.rivals.contested(slot):
            least = max(least, target * 2 // 3)  # its first turns will be stale
        if fuse := fuses.ready(wallet, least, slot):
            return fuse
        alone = ladder.top_microlamports == ladder.bid_microlamports  # so it risks one fee anyway
        if alone and all(fuse.in_use for fuse in fuses.of[wallet]):
            return Unfused.ALL_IN_USE
        route = self._link.routes.single
        if now < self._link.routes[route].next_send_at:
            return None
        # Funding is so small that the highest price costs next to nothing.
        price = ladder.ceiling_microlamports
        if (funding := self._pending(wallet)) and funding.order.price_microlamports * 2 >= price:
            if (run.read_at or 0) - funding.sent_at < self._link.pace.overdue_s:
                return None
            funding.sent_at = now
            return Resend((funding.order,), 0.0, route, self._link.copies(queued=True), spare=True)

        short = fuses.short(wallet, least, slot)[:_FUNDED_AT_ONCE]
        transfers = [(f.address, fuses.rent_lamports + target - f.lamports) for f in short]
        refusal = None
        for count in range(len(transfers), 0, -1):
            if (draft := self._orders.funding(run, transfers[:count], price, route)) is None:
                return None
            refusal = self._orders.admit([draft], now, _KEPT_FLOATS * target)
            if refusal is None:
                self._results.expect(draft.order)
                for fuse in short[:count]:
                    fuses.refilling(fuse.address, slot, _LIFETIME_SLOTS)
                self._latest[wallet] = _Funding(draft.order, ladder, now, now)
                return Send((draft,), 0.0, self._link.copies(queued=True))
        if refusal is None:
            return None  # all are cooling
        return Unfused.SMALL_WALLET if refusal is Reason.WALLET_LOW else Unfused.SMALL_LIMIT

    def _pending(self, wallet: Pubkey) -> _Funding | None:
        """Until it is booked, or a read shows that one of its fuses has been paid."""
        funding = self._latest.get(wallet)
        if funding is None or funding.order.nonce not in self._results:
            return None
        first = funding.order.transfers[0][0]
        waits = any(f.address == first and f.refill_slot >= 0 for f in self._fuses.of[wallet])
        if not waits:
            del self._latest[wallet]
        return funding if waits else None
