"""Actions: the engine's instructions to the parts that do its I/O. Telemetry also reads them."""

from enum import StrEnum

from msgspec import Struct
from solders.pubkey import Pubkey

from cranker.curta import RunHead
from cranker.model.reasons import Reason, Slowdown
from cranker.model.records import Backoff, Booking, Order, Route, RunKey, Shape


class Watch(Struct, frozen=True):
    """Read the heads of these runs, and the balances of these accounts, at every slot."""

    addresses: frozenset[Pubkey]
    payers: frozenset[Pubkey] = frozenset()


class Doubt(StrEnum):
    """Why a run's earlier plan was thrown away."""

    MISMATCH = "mismatch"  # the chain's head differs from the plan's, or it refused the sections
    COMPUTE = "compute"  # a turn failed on chain for another reason, perhaps its limit
    UPGRADE = "upgrade"
    MOVED = "moved"  # the run was funded or went back on a fork: no fault of the plan


class WantPlan(Struct, frozen=True):
    """Plan a run's turns from its head up to `until_turn`, answering with Planned events.

    It is repeated as the head moves. A higher generation starts again from the chain's state.
    """

    run: RunKey
    head: RunHead
    slot: int  # where the head was read
    until_turn: int
    generation: int
    doubt: Doubt | None  # why the generation last rose


class DropPlan(Struct, frozen=True):
    run: RunKey


class QuoteFee(Struct, frozen=True):
    shape: Shape


class SampleWinners(Struct, frozen=True):
    run: RunKey


class SampleFloor(Struct, frozen=True):
    """Find what it took to get into the block of this slot, which has just ended."""

    slot: int = 0


class WantAudit(Struct, frozen=True):
    """Compare the wallets' balances with the books now, without waiting for the minute."""


class Draft(Struct, frozen=True):
    """An order with all that is needed to build its transaction."""

    order: Order
    shape: Shape
    weights: tuple[tuple[Pubkey, ...], ...]  # for each turn: section zero, then those it reads
    new_fuse: Pubkey | None = None  # it signs too, and all fails unless it is still empty


class Sign(Struct, frozen=True):
    """Sign and journal these, and answer with Journalled or Withdrawn."""

    drafts: tuple[Draft, ...]


class Deliver(Struct, frozen=True):
    """Send journalled transactions now, in order, or as one bundle. A repeat is charged once."""

    orders: tuple[Order, ...]
    route: Route
    first_slot: int  # of the window whose leader they are for


class DoubtLeader(Struct, frozen=True):
    """This window's leader took direct sends and landed none, so its address may be stale."""

    first_slot: int


class Book(Struct, frozen=True):
    """Record how a transaction ended."""

    booking: Booking


class Remember(Struct, frozen=True):
    """Store a back-off in the ledger, replacing any earlier one of its run or opener."""

    backoff: Backoff


class RunChanged(Struct, frozen=True):
    """A run is now turned (no reason), or skipped for this reason."""

    run: RunKey
    reason: Reason | None
    detail: str = ""


class RunSlowed(Struct, frozen=True):
    """A run is turned well below the chain's limit for this cause, or (None) no longer."""

    run: RunKey
    cause: Slowdown | None


class WindowClosed(Struct, frozen=True):
    """What became of one leader's window, in which there was work."""

    first_slot: int
    leader: str
    client: str
    route: Route
    price_microlamports: int
    forecast_turns: int
    landed_turns: int  # ours
    rival_turns: int
    profit_lamports: int  # as ordered, before the audit


class HaltChanged(Struct, frozen=True):
    """All sending has stopped for this reason, or (None) goes on again."""

    reason: Reason | None


class WalletChanged(Struct, frozen=True):
    wallet: Pubkey
    low: bool
    balance_lamports: int


Action = (
    Watch
    | WantPlan
    | DropPlan
    | QuoteFee
    | SampleWinners
    | SampleFloor
    | WantAudit
    | Sign
    | Deliver
    | DoubtLeader
    | Book
    | Remember
    | RunChanged
    | RunSlowed
    | WindowClosed
    | HaltChanged
    | WalletChanged
)
