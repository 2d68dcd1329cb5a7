"""The node's fee quotes for each shape of transaction, and when they can be trusted."""

from math import inf

from cranker.model.actions import QuoteFee
from cranker.model.events import FeeQuoted
from cranker.model.fees import LARGEST, SMALLEST
from cranker.model.records import Shape

_SURCHARGE_S = 300.0  # then the quote is tried again, with few transactions
_BUSY_REQUOTE_S = 1.0
_IDLE_REQUOTE_S = 120.0
_TRUSTED_S = 3.0
_EPOCH_MARGIN_SLOTS = 12
_MAX_QUOTES = 256


class Fees:
    """The node's quotes. One shape is quoted again and again; if it changes, all are void."""

    def __init__(self) -> None:
        self._quotes: dict[Shape, int] = {}
        self._asked_at: dict[Shape, float] = {}
        self._wanted: set[Shape] = set()
        self._checked_at = -inf
        self._next_epoch_slot = inf
        self._surcharge_lamports = 0  # what turns were charged beyond their quotes
        self._surcharged_at = -inf

    def overcharged(self, lamports: int, now: float) -> None:
        """Each turn cost this much more than was booked for it."""
        self._surcharge_lamports = max(0, self._surcharge_lamports + lamports)
        self._surcharged_at = now

    def learn(self, quote: FeeQuoted, now: float) -> bool:
        """Take a quote, and say whether runs must be screened again."""
        shape, lamports = quote.shape, quote.lamports
        known = self._quotes.get(shape)
        changed = known is not None and known != lamports
        if self._surcharge_lamports and (changed or now - self._surcharged_at > _SURCHARGE_S):
            self._surcharge_lamports, changed = 0, True
        if changed or len(self._quotes) >= _MAX_QUOTES:
            self._quotes.clear()
            self._asked_at.clear()
        self._quotes[shape] = lamports
        if shape == LARGEST:
            self._checked_at, self._next_epoch_slot = now, quote.next_epoch_slot or inf
        return changed or (known is None and shape == SMALLEST)

    def last(self, shape: Shape) -> int | None:
        """The latest quote, however old. One that is missing will be asked for."""
        if shape not in self._quotes:
            self._wanted.add(shape)
            return None
        return self._quotes[shape] + self._surcharge_lamports * shape.turns

    def current(self, shape: Shape, slot: int, now: float) -> int | None:
        """A quote that will still hold when a transaction sent now is charged."""
        quote = self.last(shape)
        lasts = slot + _EPOCH_MARGIN_SLOTS < self._next_epoch_slot
        return quote if lasts and now - self._checked_at <= _TRUSTED_S else None

    def requests(self, now: float, *, busy: bool) -> list[QuoteFee]:
        if now - self._checked_at >= (_BUSY_REQUOTE_S if busy else _IDLE_REQUOTE_S):
            self._wanted.add(LARGEST)
        self.last(LARGEST)
        self.last(SMALLEST)
        due = [s for s in self._wanted if now - self._asked_at.get(s, -inf) >= _BUSY_REQUOTE_S]
        self._wanted.clear()
        self._asked_at.update(dict.fromkeys(due, now))
        return [QuoteFee(shape) for shape in due]
