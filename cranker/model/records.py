"""The values that pass between the engine and the parts that do its I/O."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct
from solders.pubkey import Pubkey
from solders.signature import Signature


class RunKey(NamedTuple):
    """A run's identity: its address, which may be used again once closed, and its opening slot."""

    address: Pubkey
    opened_slot: int


# Stands for the run, and its address for the model and opener, where money is only moved.
NO_RUN = RunKey(Pubkey.default(), 0)


class Payout(NamedTuple):
    """Money that a wallet sends out of the books."""

    payee: Pubkey
    lamports: int


class Outcome(StrEnum):
    WON = "won"
    LOST = "lost"
    EARLY = "early"
    DUPLICATE = "duplicate"
    FAILED = "failed"
    EXPIRED = "expired"
    UNKNOWN = "unknown"


class Route(StrEnum):
    PLAIN = "plain"
    BUNDLE = "bundle"
    DIRECT = "direct"


class PlannedTurn(Struct, frozen=True):
    """A turn that is known to succeed and pay, once the turns before it have landed."""

    index: int
    sections: tuple[int, ...]  # one or two of the model's section numbers, in order
    compute_units: int  # of this instruction alone, as the node counts them, with no margin
    core: bytes  # bytes 256-384 of the run before this turn; empty if not known


class Footprint(Struct, frozen=True):
    """The accounts that a run's turns load. Sizes are data lengths."""

    sections: tuple[Pubkey, ...]  # section zero first
    section_bytes: tuple[int, ...]
    program_bytes: int  # the program's ProgramData


class Shape(Struct, frozen=True):
    """The resources that a transaction requests, which set its fee and rank."""

    compute_limit: int
    loaded_bytes: int
    transfers: int = 0  # each adds a write lock
    turns: bool = True  # False for funding
    creates: bool = False  # a fuse, which takes its signature


class Order(Struct, frozen=True):
    """One transaction that the engine has decided on, and the money at stake in it."""

    nonce: int  # unique within a state folder, below 2**63
    run: RunKey
    model: Pubkey
    opener: Pubkey
    wallet: Pubkey
    first_turn: int
    turn_count: int  # zero for a `settle`, and with NO_RUN
    price_microlamports: int
    fee_lamports: int
    tip_lamports: int  # paid only on success
    reward_lamports: int  # for all its turns together
    route: Route
    sponsored: bool
    fuse: Pubkey | None = None  # signs and pays in the wallet's place
    # What the payer sends to the wallet and its fuses at the end, if all before it succeeds.
    # A sweep's amounts are negative: they leave those fuses.
    transfers: tuple[tuple[Pubkey, int], ...] = ()
    payout: Payout | None = None

    @property
    def payer(self) -> Pubkey:
        return self.fuse or self.wallet

    @property
    def end_turn(self) -> int:
        return self.first_turn + self.turn_count

    @property
    def cost_lamports(self) -> int:
        return self.fee_lamports + self.tip_lamports

    @property
    def kept_lamports(self) -> int:
        """The rise in its fuse's balance if it wins; negative if it also collects a surplus."""
        passed_on = sum(lamports for _, lamports in self.transfers)
        return self.reward_lamports - self.cost_lamports - passed_on if self.fuse else 0


class Signed(Struct, frozen=True):
    """An order as the journal holds it."""

    order: Order
    signature: Signature
    blockhash_slot: int  # it cannot have landed before this slot
    last_valid_height: int
    signed_at: float  # Unix seconds


class Booking(Struct, frozen=True):
    """How a transaction ended and what it moved. Amounts are zero if `expired` or `unknown`."""

    signed: Signed
    outcome: Outcome
    slot: int | None  # where it landed
    fee_lamports: int
    tip_lamports: int
    reward_lamports: int
    booked_at: float  # Unix seconds
    gifted_lamports: int = 0  # the part of its fee that a stranger's gift to the fuse paid

    @property
    def profit_lamports(self) -> int:
        return self.reward_lamports - self.fee_lamports - self.tip_lamports

    @property
    def withdrawn_lamports(self) -> int:
        payout = self.signed.order.payout
        return payout.lamports if payout and self.outcome is Outcome.WON else 0

    @property
    def counted_lamports(self) -> int:
        """Profit as the loss limits count it: a wallet's `unknown` outcome is all lost.

        A fuse may have signed hundreds that never ran, so there its audited balance decides.
        Taking money out is no loss, and nor is its fee.
        """
        if self.signed.order.payout:
            return 0
        if self.outcome is Outcome.UNKNOWN and self.signed.order.fuse is None:
            return -self.signed.order.cost_lamports
        return self.profit_lamports + self.gifted_lamports


class Correction(Struct, frozen=True):
    """The chain's record of a transaction differed from the books, which now follow it."""

    before: Booking
    after: Booking


class LossHistory(Struct, frozen=True):
    """The recent results and the fall from the peak, which restore a loss limit at a start."""

    below_peak_lamports: int = 0
    last_hour: tuple[tuple[float, int], ...] = ()  # (Unix seconds, counted lamports), oldest first


class Backoff(Struct, frozen=True):
    """A run's or an opener's recent profit or loss, and the time until which it is skipped."""

    address: Pubkey
    opened_slot: int | None  # None for an opener
    net_lamports: int = 0
    strikes: int = 0
    struck_at: float = 0.0  # Unix seconds
    until: float = 0.0


class Recovered(Struct, frozen=True):
    """The state that a starting daemon restores from the ledger."""

    unsettled: tuple[Signed, ...] = ()
    own: LossHistory = LossHistory()
    sponsored: LossHistory = LossHistory()
    backoffs: tuple[Backoff, ...] = ()
    audited_slots: tuple[tuple[Pubkey, int], ...] = ()  # by wallet
