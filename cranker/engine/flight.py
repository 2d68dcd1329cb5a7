"""A flight: one transaction, from the decision to send it until it is booked."""

from dataclasses import dataclass
from enum import Enum, auto

from cranker.model.records import Order


class State(Enum):
    DUE = auto()  # its bytes must go out (again): refused, overdue, or new to the next leader
    THROTTLED = auto()  # the same, and no leader can have it yet, so it is not late
    SENT = auto()
    WON = auto()  # in a block, which is not yet confirmed
    FAILED = auto()  # the same; the run's head has yet to say why
    JUDGED = auto()  # failed, and the cause has been acted on


TO_SEND = (State.DUE, State.THROTTLED)


@dataclass(slots=True, eq=False)
class Flight:
    order: Order
    generation: int  # of the plan that it came from
    first_sent_at: float
    sent_at: float
    window: int = 0  # the leader window that its latest send was meant for
    bundle: tuple[Order, ...] = ()  # all that go out with it
    state: State = State.SENT
    queued: bool = False  # sent early enough to wait at the leader, behind a full slot
    spare_copies: int = 0  # still to be sent
    landed_slot: int | None = None
    passed_slot: int | None = None  # the first read that showed its turn taken, by anyone
    beaten: bool = False  # a rival took its turn

    @property
    def pending(self) -> bool:
        return self.state in TO_SEND or self.state is State.SENT
