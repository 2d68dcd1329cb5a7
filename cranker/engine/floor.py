"""The price below which nothing lands, because blocks are full of other people's traffic."""

from math import inf

_STALL_SLOTS = 3
_BLIND_STALL_SLOTS = 25
_STALLED_RESAMPLE_S = 1.0
_RESAMPLE_S = 15.0
_BLIND_HOLD_S = 60.0


class Floor:
    """Raised only on evidence that our own transactions do not land.

    A node reports each block's lowest price, which is our own whenever we are the cheapest in it:
    following that figure blindly would bid us up against ourselves.
    """

    def __init__(self) -> None:
        self.price_microlamports = 0
        self._stalled_slots = 0
        self._stuck_microlamports = 0
        self._landed = False
        self._asked_at = -inf
        self._hold_until = -inf

    @property
    def stalled(self) -> bool:
        return self._stalled_slots >= _STALL_SLOTS

    def landed(self) -> None:
        self._stalled_slots = 0
        self._landed = True

    def stuck(self, price_microlamports: int, slots: int) -> None:
        """An accepted transaction at this price is overdue, and nobody took its turn."""
        self._stalled_slots += slots
        self._stuck_microlamports = price_microlamports

    def idle(self) -> None:
        self._stalled_slots = 0

    def wants_sample(self, now: float, *, needed: bool) -> bool:
        if self.stalled:
            every_s = _STALLED_RESAMPLE_S
        elif self.price_microlamports and needed and now >= self._hold_until:
            every_s = _RESAMPLE_S
        else:
            return False
        if now - self._asked_at < every_s:
            return False
        self._asked_at = now
        return True

    def sampled(self, lowest_microlamports: int, now: float) -> None:
        above = (
            lowest_microlamports + lowest_microlamports // 32 + 50 if lowest_microlamports else 0
        )
        if self.stalled:
            if above > self._stuck_microlamports:
                self._raise_to(above)
            elif self._stalled_slots >= _BLIND_STALL_SLOTS:
                # Blocks take cheaper transactions, but something on the way drops ours.
                self._raise_to(self._stuck_microlamports * 3 // 2 + 500)
                self._hold_until = now + _BLIND_HOLD_S
        elif self._landed and lowest_microlamports >= self.price_microlamports:
            self.price_microlamports //= 2
        else:
            self.price_microlamports = min(self.price_microlamports, above)
        self._landed = False

    def _raise_to(self, price_microlamports: int) -> None:
        self.price_microlamports = max(self.price_microlamports, price_microlamports)
        self._stalled_slots = 0
