"""Attributes an unexplained fall in a balance to our transactions, or to a withdrawal."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from solders.pubkey import Pubkey

from cranker.model.records import Booking, Order

# Nothing caps a fee. One sudden fall of more than this many times all that the wallet's own
# transactions were to earn and pay is likelier a withdrawal; a second in a row is not.
MAX_OVERCHARGE = 20
# Gifts of dust blur a shortfall of whole rewards by up to this part of one.
_DUST_PARTS = 20


@dataclass(slots=True)
class Exposure:
    """Bounds on the unbooked loss that our transactions could have caused in some slots."""

    wallet: Pubkey
    payers: set[Pubkey] = field(default_factory=set)
    wallet_paid: bool = False  # for one that is known to have landed, and that the limits cover
    wallet_lamports: int = 0  # the most that they can have taken from the wallet, unbooked
    counted_lamports: int = 0  # what the limits already count as lost to `unknown` ones
    rewards_lamports: int = 0
    turn_rewards: set[int] = field(default_factory=set)
    credits: Counter[Pubkey] = field(default_factory=Counter)  # that unseen ones may have sent

    def add_landed(self, booking: Booking) -> None:
        order = booking.signed.order
        self.payers.add(order.payer)
        if booking.reward_lamports and order.turn_count:
            self.rewards_lamports += booking.reward_lamports
            self.turn_rewards.add(max(1, booking.reward_lamports // order.turn_count))
        if order.fuse is None:
            self.wallet_paid |= order.payout is None
            self.wallet_lamports += MAX_OVERCHARGE * (order.reward_lamports + order.cost_lamports)
        else:
            self.wallet_lamports += booking.reward_lamports  # if its status was false

    def add_unseen(self, order: Order, counted_lamports: int = 0) -> None:
        self.payers.add(order.payer)
        self.payers.update(fuse for fuse, lamports in order.transfers if lamports < 0)
        self.counted_lamports += counted_lamports
        self.credits += Counter(dict(order.transfers))
        if order.fuse is None:
            self.wallet_lamports += order.cost_lamports + sum(
                max(0, lamports) for _, lamports in order.transfers
            )


@dataclass(frozen=True, slots=True)
class Blame:
    """A fall in a balance, split into unpaid rewards, other shortfall and withdrawals."""

    unpaid_lamports: int = 0  # ours, and reason to stop
    short_lamports: int = 0  # perhaps ours
    withdrawn_lamports: int = 0


def blame(differences: Mapping[Pubkey, int], exposure: Exposure, *, fell_before: bool) -> Blame:
    """Share out the net fall of a wallet and its fuses.

    `fell_before`: the wallet also fell short the last time that it had paid for a transaction.
    """
    fall = -sum(differences.values())
    if fall <= 0:
        return Blame()
    again = fell_before and exposure.wallet_paid
    # Funding that is not in its fuse, which has signed nothing, never left the wallet.
    most_lamports = exposure.wallet_lamports - sum(
        max(0, lamports - max(0, differences.get(fuse, 0)))
        for fuse, lamports in exposure.credits.items()
        if fuse != exposure.wallet and fuse not in exposure.payers
    )
    # A fuse's transactions can take all that it holds, but nothing from the wallet.
    ours = sum(
        -lamports
        for account, lamports in differences.items()
        if lamports < 0
        and (
            again or -lamports <= most_lamports
            if account == exposure.wallet
            else account in exposure.payers
        )
    )
    ours = min(ours, fall)
    lost = max(0, ours - exposure.counted_lamports)
    if again or _looks_unpaid(ours, exposure):
        return Blame(unpaid_lamports=lost, withdrawn_lamports=fall - ours)
    return Blame(short_lamports=lost, withdrawn_lamports=fall - ours)


def _looks_unpaid(shortfall_lamports: int, exposure: Exposure) -> bool:
    return 0 < shortfall_lamports <= exposure.rewards_lamports and any(
        -shortfall_lamports % reward <= reward // _DUST_PARTS
        for reward in (*exposure.turn_rewards, exposure.rewards_lamports)
    )


def gifts_among(differences: Mapping[Pubkey, int], exposure: Exposure) -> Counter[Pubkey]:
    """The rises in fuses that cannot have come from the wallet or from another fuse."""
    falls = sum(max(0, -lamports) for lamports in differences.values())
    return +Counter(
        {
            account: lamports - max(falls, exposure.credits[account])
            for account, lamports in differences.items()
            if account != exposure.wallet
        }
    )


def shows_another_signer(differences: Mapping[Pubkey, int], exposure: Exposure) -> bool:
    """Only its key can lower a fuse, so one that fell while we left it alone is shared."""
    return any(
        lamports < 0 and account not in exposure.payers
        for account, lamports in differences.items()
        if account != exposure.wallet
    )
