"""How many transactions each run may have ahead of its head."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from solders.pubkey import Pubkey

FIRST_WALLET_DEPTH = 2
_GAP_PARTS = 4  # a gap may cost one of these of what is earned between two gaps


def wallet_depth(
    margin_lamports: int,
    fee_lamports: int,
    net_lamports: int,
    wins_per_gap: float,
    racing_turns: int,
) -> int:
    """With no fuse, a gap costs a fee for each turn behind it. So depth has to be earned."""
    earned = FIRST_WALLET_DEPTH + 2 * racing_turns + max(0, net_lamports) // fee_lamports
    # A sponsor's turn may lose money, and is still worth some haste.
    between_gaps = max(margin_lamports, fee_lamports // 4) * wins_per_gap
    return int(min(earned, 1 + between_gaps / (_GAP_PARTS * fee_lamports)))


class Claim(Struct, frozen=True):
    wallet: Pubkey
    wanted: int
    whole: bool = False  # a part is of no use to it, or others' turns would outrank its own


def share_out(claims: Sequence[Claim], per_wallet: int, in_all: int) -> list[int]:
    """First come, first served: one deep line fills a wallet's slots better than several short."""
    used: Counter[Pubkey] = Counter()
    shares = []
    for claim in claims:
        share = max(0, min(claim.wanted, per_wallet - used[claim.wallet], in_all - used.total()))
        if claim.whole and share < claim.wanted and used.total():
            share = 0
        used[claim.wallet] += share
        shares.append(share)
    return shares
