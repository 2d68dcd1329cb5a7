"""Decides which of several daemons with one key sends. The chain is all that they share."""

from math import inf

from cranker.model.constants import STANDBY_PATIENCE_S
from cranker.model.events import Audited
from cranker.model.records import Booking

# Each process picks its own, so that two seldom tie.
PATIENCE_S = (STANDBY_PATIENCE_S, STANDBY_PATIENCE_S + 4)

_RECENT_SLOTS = 40  # one that sent this shortly before our start may well be running
_TOGETHER_SLOTS = 32  # turns this close were sent at the same time
_CONTEST_S = 20.0  # one that has not given way by then never will
_VOUCHED_S = 75.0  # a sight of the other's work lasts until the next regular audit


class Standby:
    def __init__(self, patience_s: float) -> None:
        self.standing_by = False
        self.look_interval_s = patience_s / 2.9  # while it stands by and there is work
        self._patience_s = patience_s
        self._own: Booking | None = None  # the newest that our engine landed
        self._their_slot: int | None = None  # where the other last landed something
        self._seen_at = self._contest_began_at = -inf
        self._work_since = inf

    def booked(self, booking: Booking) -> None:
        order, own = booking.signed.order, self._own
        # Funding does not hide a turn that landed about as late.
        hidden = (
            _TOGETHER_SLOTS if own and own.signed.order.turn_count and not order.turn_count else 0
        )
        if not order.payout and _slot(booking) > _slot(own) + hidden:
            self._own = booking

    @property
    def work_is_undone(self) -> bool:
        return self._work_since < inf

    def see_work(self, waiting: bool, now: float, *, balances_moved: bool = False) -> None:
        """`waiting`: some run would be turned, were this daemon not standing by.

        Balances that move are a cheap sign of life, but a stranger's dust moves them too.
        """
        alive = balances_moved and now - self._seen_at < _VOUCHED_S
        self._work_since = min(self._work_since, now) if waiting and not alive else inf

    def audited(self, audit: Audited, now: float) -> None:
        if self._their_slot is None:
            self._their_slot = audit.slot - _RECENT_SLOTS
        theirs = [each for each in audit.others_work if _slot(each) > self._their_slot]
        self._their_slot = max([self._their_slot, *map(_slot, theirs)])
        # A node with no history shows the other's work only as changes in the balances.
        blindly = audit.fuses_shared or (self.standing_by and audit.unexplained_lamports != 0)
        if theirs or (blindly and not audit.adopted):
            if now - self._seen_at > _CONTEST_S:
                self._contest_began_at = now
            self._seen_at = now
            self.standing_by = self.standing_by or not self._prevails(theirs, now)
        elif now - max(self._seen_at, self._work_since) >= self._patience_s:
            self.standing_by, self._seen_at = False, -inf

    def _prevails(self, theirs: list[Booking], now: float) -> bool:
        """The one that sent last goes on. Of two that sent together, the higher nonce does.

        A process counts its nonces up from a random number, and its turns show them to both.
        Funding shows none: it yields to turns, and to funding that landed before it.
        """
        if not (theirs and self._own):
            return False
        lead_slots = _slot(self._own) - max(map(_slot, theirs))
        if abs(lead_slots) > _TOGETHER_SLOTS:
            return lead_slots > 0
        nonces = [each.signed.order.nonce for each in theirs if each.signed.order.turn_count]
        if self._own.signed.order.turn_count:
            ahead = all(nonce < self._own.signed.order.nonce for nonce in nonces)
        else:
            ahead = not nonces and _place(self._own) < max(map(_place, theirs))
        return ahead and now - self._contest_began_at < _CONTEST_S


def _place(booking: Booking) -> tuple[int, bytes]:
    return _slot(booking), bytes(booking.signed.signature)


def _slot(booking: Booking | None) -> int:
    return (booking and booking.slot) or 0
