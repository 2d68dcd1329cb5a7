"""The price below which nothing lands, because blocks are full of other people's traffic."""

from math import inf

_STALL_SLOTS = 3
_BLIND_STALL_SLOTS = 25
_STALLED_RESAMPLE_S = 1.0
_RESAMPLE_S = 15.0
_GUESSES_MICROLAMPORTS = (1_000, 4_000)


class Floor:
    """Raised only on evidence that our own transactions do not land.

    A node reports each block's lowest price, which is our own whenever we are the cheapest in it:
    following that figure blindly would bid us up against ourselves.
    """

    def __init__(self) -> None:
        self.price_microlamports = 0  # that blocks were seen to demand
        self._guess_microlamports = 0  # tried when nothing lands and no block says why
        self._stalled_slots = 0
        self._stuck_microlamports = 0
        self._landed = False
        self._asked_at = -inf
        self.rises = 0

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
            every_s = _STALLED_RESAMPLE_S * min(10, self._stalled_slots // _STALL_SLOTS)
        elif needed and (self.price_microlamports or self._guess_microlamports):
            every_s = _RESAMPLE_S
        else:
            return False
        if now - self._asked_at < every_s:
            return False
        self._asked_at = now
        return True

    def sampled(self, lowest_microlamports: int) -> None:
        above = lowest_microlamports * 33 // 32 + 50 if lowest_microlamports else 0
        if not self.stalled:
            ours_were_lowest = self._landed and lowest_microlamports >= self.price_microlamports
            most = self.price_microlamports // 2 if ours_were_lowest else above
            self.price_microlamports = min(self.price_microlamports, most)
            self._guess_microlamports //= 4
        elif above > max(self._stuck_microlamports, self.price_microlamports):
            self.price_microlamports = above
            self._rose()
        elif self._stalled_slots >= _BLIND_STALL_SLOTS:
            # Something on the way may drop cheap transactions; or it may drop them all.
            higher = [
                price for price in _GUESSES_MICROLAMPORTS if price > self._guess_microlamports
            ]
            if higher:
                self._guess_microlamports = higher[0]
                self._rose()
        self._landed = False

    def within(self, ceiling_microlamports: int) -> int:
        """The least price to offer. A mere guess never takes more than half of what we can pay."""
        guess = min(self._guess_microlamports, ceiling_microlamports // 2)
        return max(self.price_microlamports, guess)

    def _rose(self) -> None:
        self.rises += 1
        self._stalled_slots = 0
