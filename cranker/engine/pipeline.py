"""One run's line of transactions, at most one for each turn, and the place to send next."""

from dataclasses import dataclass
from math import inf

from solders.pubkey import Pubkey

from cranker.engine.rivals import Tactic
from cranker.model.records import Order, Shape

FIRST_WINDOW = 2


@dataclass(slots=True, eq=False)
class Flight:
    """A transaction from the decision to send it until it is booked."""

    order: Order
    shape: Shape
    generation: int  # of the plan that it came from
    floor_rises: int  # how often the price floor had risen when it was priced
    read_slot: int  # the last that had been read when it was decided
    first_sent_at: float
    sent_at: float
    led: bool = False  # nothing was ahead of it, ours or a rival's
    raised: bool = False  # priced to beat a rival
    tactic: Tactic | None = None  # set if it was sent to get ahead of a rival's pipeline
    companions: tuple[Order, ...] = ()  # its whole bundle
    sends: int = 1
    refused: bool = False
    passed_slot: int | None = None  # the first read that showed its turn taken
    missing_slot: int = -1  # the latest at which it was looked for and not found
    landed_slot: int | None = None
    succeeded: bool = False
    raced: bool = False  # its race has been counted
    staked: bool = True  # its result has yet to reach its run's standing
    counted: bool = False  # its landing has been learnt from

    def won_after(self, slot: int) -> bool:
        return self.succeeded and (self.landed_slot or 0) > slot

    def overdue(self, read_at: float, overdue_s: float) -> bool:
        """Whether a read at this time should have shown it. Each try is given longer."""
        patience = min(8, max(1, self.sends - 2))
        return self.refused or read_at - self.sent_at >= overdue_s * patience


class Pipeline:
    def __init__(self) -> None:
        self.line: dict[int, Flight] = {}  # by first turn; a known failure leaves it
        self.cursor = 0  # every turn from the head up to here is on its way
        self.window = FIRST_WINDOW
        self.share = 0
        self.wallet: Pubkey | None = None
        self.sent_at = -inf
        self.broke_at = -inf

    def ahead(self, head_turn: int) -> list[Flight]:
        return [flight for turn, flight in self.line.items() if turn >= head_turn]

    def on_the_way(self, head_turn: int) -> list[Flight]:
        """Those that the next send would follow. Any beyond the cursor wait behind a gap."""
        return [flight for turn, flight in self.line.items() if head_turn <= turn < self.cursor]

    def add(self, flight: Flight) -> None:
        self.line[flight.order.first_turn] = flight
        self.cursor = flight.order.end_turn

    def holds(self, flight: Flight) -> bool:
        return self.line.get(flight.order.first_turn) is flight

    def remove(self, flight: Flight) -> None:
        if self.holds(flight):
            del self.line[flight.order.first_turn]

    def rewind(self, turn: int) -> None:
        """Go over the line again from here: gaps are filled, and overdue bytes sent again."""
        self.cursor = min(self.cursor, turn)

    def abandon(self, head_turn: int) -> None:
        """Stop counting on what is in flight. It may still land, and is still followed."""
        for flight in self.ahead(head_turn):
            self.remove(flight)
        self.rewind(head_turn)

    def broke(self, flight: Flight, now: float) -> bool:
        """Note a failure in the line. True for the first of all that one gap brings down."""
        if flight.sent_at <= self.broke_at:
            return False
        self.broke_at = now
        self.window = max(FIRST_WINDOW, self.window // 2)
        return True
