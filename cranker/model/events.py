"""Events: the facts that are reported to the engine. Telemetry also reads them."""

from collections.abc import Callable, Mapping
from enum import StrEnum

from msgspec import Struct, field
from solders.pubkey import Pubkey

from cranker.curta import RunHead
from cranker.model.leaders import Window
from cranker.model.records import (
    Booking,
    Correction,
    Footprint,
    LossHistory,
    PlannedTurn,
    Route,
    RunKey,
    Shape,
    Signed,
)


class Tick(Struct, frozen=True):
    """Nothing happened, but time has passed."""


class SlotBegan(Struct, frozen=True):
    slot: int


class LeadersSeen(Struct, frozen=True):
    """The window in progress and the next few, with the state of their connections."""

    windows: tuple[Window, ...]


class Scanned(Struct, frozen=True):
    """Every run that may need us, at one slot. A run that is missing has ended or closed."""

    slot: int
    heads: Mapping[Pubkey, RunHead]


class HeadsRead(Struct, frozen=True):
    """Some runs at one slot; None is a closed one."""

    slot: int
    heads: Mapping[Pubkey, RunHead | None]
    balances: Mapping[Pubkey, int] = field(default_factory=dict)  # of wallets and fuses


class RunNoticed(HeadsRead, frozen=True):
    """A notification of one run. Anyone can cause one, so it is not the slot's read."""


class ProgramSeen(Struct, frozen=True):
    """The slot of the program's last deployment, which names its version."""

    deployed_slot: int


class PlanEnd(StrEnum):
    """Why no turn follows the planned ones."""

    COMPLETE = "complete"
    BUDGET = "budget"  # the run cannot pay the next turn
    FAILS = "fails"  # the next turn fails, or succeeds and does not pay
    TOO_COSTLY = "too_costly"  # the run's allowance of simulations is spent


class Planned(Struct, frozen=True):
    """More consecutive turns of a run. With an `end`, `turns` may be empty."""

    run: RunKey
    generation: int  # as in the WantPlan that this answers
    footprint: Footprint
    turns: tuple[PlannedTurn, ...]
    rehearsed: bool  # False: probed, so only the turn at the head is known
    end: PlanEnd | None = None
    end_turn: int = 0  # with `end`: the first turn that must not be sent
    detail: str = ""  # with FAILS: the error's name


class RehearsalChanged(Struct, frozen=True):
    """Rehearsal stopped or started working for the program as a whole."""

    working: bool
    reason: str


class FeeQuoted(Struct, frozen=True):
    """The node's whole fee for a transaction of this shape at a price of zero."""

    shape: Shape
    lamports: int
    next_epoch_slot: int | None = None  # fee rules change only as an epoch begins


class Winner(Struct, frozen=True):
    signer: Pubkey
    slot: int
    turns: int
    price_microlamports: int  # priority fee and tip, for each requested unit
    tipped: bool = False


class WinnersSampled(Struct, frozen=True):
    """A few of the latest transactions by which others turned a run."""

    run: RunKey
    winners: tuple[Winner, ...]


class FloorSampled(Struct, frozen=True):
    """A sample of the lowest price and rank that got into a block."""

    price_microlamports: int  # the lowest that recent blocks took, typically
    slot: int = 0  # the one that was asked about
    rank: int = 0  # that cleared its block; zero if the block was not full, or was not read


class RouteChanged(Struct, frozen=True):
    """A route's current send interval, availability and cost in calls."""

    route: Route
    interval_s: float  # the least time between two sends
    usable: bool = True
    calls_per_send: int = 1


class Journalled(Struct, frozen=True):
    """These orders are signed and on disk, so they may be sent."""

    nonces: frozenset[int]


class Withdrawn(Struct, frozen=True):
    """These orders were never signed, so they can cost nothing."""

    nonces: tuple[int, ...]


class SendRefused(Struct, frozen=True):
    """Nobody is known to have taken these signed orders. They may land all the same."""

    nonces: tuple[int, ...]
    retry_in_s: float
    throttled: bool  # a rate limit, not a fault
    route: Route
    first_slot: int


class Landing(Struct, frozen=True):
    """A transaction in a block. `error_code` is the program's own, if it gave one."""

    signed: Signed
    slot: int
    succeeded: bool
    error_code: int | None
    confirmed: bool
    failed_transfer: bool = False  # its turns ran, and then the payer was short of lamports
    error: str = ""  # as the chain gave it, for the log


class StatusesRead(Struct, frozen=True):
    """The statuses of our transactions at one slot."""

    slot: int
    landings: tuple[Landing, ...]
    missing: tuple[int, ...]  # nonces that were asked about and not found


class Lapsed(Struct, frozen=True):
    """A transaction can no longer land. Unless `proved`, it may have done so unseen."""

    signed: Signed
    proved: bool


class Audited(Struct, frozen=True):
    """A wallet and its fuses, at one confirmed slot, have been compared with the books."""

    wallet: Pubkey
    slot: int
    balance_lamports: int  # of the wallet alone
    corrections: tuple[Correction, ...] = ()
    transferred_lamports: int = 0  # deposits less withdrawals found this time
    unexplained_lamports: int = 0  # what the wallet holds beyond the books, found this time
    unpaid_lamports: int = 0  # an unexplained shortfall that looks like rewards never paid
    short_lamports: int = 0  # another one that our transactions could have caused: also a loss
    withdrawn_lamports: int = 0  # what left, explained or not, by no transaction of ours
    fuses: Mapping[Pubkey, int] = field(default_factory=dict)  # balances; a missing one is empty
    gifts: Mapping[Pubkey, int] = field(default_factory=dict)  # strangers' part of those
    fuses_shared: bool = False  # one has signed something that our journal lacks
    other_payer: bool = False  # somebody else has paid with the keys, and may be why they are short
    adopted: tuple[Booking, ...] = ()  # found in history, and not ordered by this process
    payees: tuple[Pubkey, ...] = ()  # of `withdrawn_lamports`, as far as history names them
    past_work: Booking | None = None  # at the very first audit: the keys' latest work before it
    # Own and sponsored, through the latest audit. History or a gift has changed what was counted.
    limits: tuple[LossHistory, LossHistory] | None = None
    catching_up: bool = False  # the part of its past that is not yet read may have reached a limit
    unfit: frozenset[Pubkey] = frozenset()  # of these accounts, those that can pay no fee at all

    @property
    def others_work(self) -> list[Booking]:
        """What another daemon landed with these keys, other than payouts."""
        found = (each for each in (*self.adopted, self.past_work) if each)
        return [each for each in found if not each.signed.order.payout]


class ReserveQuoted(Struct, frozen=True):
    """The rent-exempt minimum balance of a wallet."""

    lamports: int


class LedgerChanged(Struct, frozen=True):
    writable: bool
    reason: str


class CallBudgetChanged(Struct, frozen=True):
    spent: bool


class Stopping(Struct, frozen=True):
    """The daemon is shutting down."""


Event = (
    Tick
    | SlotBegan
    | LeadersSeen
    | Scanned
    | HeadsRead
    | ProgramSeen
    | Planned
    | RehearsalChanged
    | FeeQuoted
    | WinnersSampled
    | FloorSampled
    | RouteChanged
    | Journalled
    | Withdrawn
    | SendRefused
    | StatusesRead
    | Lapsed
    | Audited
    | ReserveQuoted
    | LedgerChanged
    | CallBudgetChanged
    | Stopping
)

Emit = Callable[[Event], None]
