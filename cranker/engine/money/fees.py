"""The node's fee quotes for each shape of transaction, and when they can be trusted."""

from math import inf

from cranker.engine import tuning
from cranker.model.actions import QuoteFee
from cranker.model.events import FeeQuoted
from cranker.model.fees import LARGEST, SMALLEST
from cranker.model.records import Shape

_MAX_QUOTES = 256


class Fees:
    """The node's quotes. One shape is quoted again and again; if it changes, all are void."""

    def __init__(self) -> None:
        self._quotes: dict[Shape, int] = {}
        self._asked_at: dict[Shape, float] = {}
        self._wanted: dict[Shape, None] = {}
        self._checked_at = -inf
        self._next_epoch_slot = inf
        self.surcharge_lamports = 0  # what transactions were charged beyond their quotes
        self._surcharged_at = -inf

    def overcharged(self, lamports: int, now: float) -> None:
        """Each transaction cost this much more than was booked for it."""
        self.surcharge_lamports = max(0, self.surcharge_lamports + lamports)
        self._surcharged_at = now

    def would_double(self, lamports: int) -> bool:
        """Whether this much more on the surcharge would take it past the quote itself."""
        return self.surcharge_lamports + lamports > self._quotes.get(SMALLEST, 0)

    def learn(self, quote: FeeQuoted, now: float) -> bool:
        """Take a quote, and say whether runs must be screened again."""
        shape, lamports = quote.shape, quote.lamports
        known = self._quotes.get(shape)
        changed = known is not None and known != lamports
        if self.surcharge_lamports and (changed or now - self._surcharged_at > tuning.SURCHARGE_S):
            self.surcharge_lamports, changed = 0, True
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
            self._wanted[shape] = None
            return None
        return self._quotes[shape] + self.surcharge_lamports

    def epoch_ends_within(self, slots: int, slot: int) -> bool:
        """It stays true until a quote has come from the new epoch."""
        return slot + slots >= self._next_epoch_slot

    def is_fresh(self, now: float) -> bool:
        return now - self._checked_at <= tuning.TRUSTED_QUOTE_S

    def requests(self, slot: int, now: float, *, busy: bool) -> list[QuoteFee]:
        """A new epoch is asked about even when idle: what is held for it may be why we are."""
        busy = busy or self.epoch_ends_within(0, slot)
        if now - self._checked_at >= (tuning.BUSY_REQUOTE_S if busy else tuning.IDLE_REQUOTE_S):
            self._wanted[LARGEST] = None
        self.last(LARGEST)
        self.last(SMALLEST)
        due = [
            s for s in self._wanted if now - self._asked_at.get(s, -inf) >= tuning.BUSY_REQUOTE_S
        ]
        self._wanted.clear()
        self._asked_at.update(dict.fromkeys(due, now))
        return [QuoteFee(shape) for shape in due]
