"""How many transactions each run may have in flight when wallets or blocks run short."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from solders.pubkey import Pubkey


@dataclass(frozen=True, slots=True)
class Claim:
    worth: tuple[bool, int]
    wallet: Pubkey
    wanted: int


def share_out(claims: Sequence[Claim], per_wallet: int, in_all: int) -> list[int]:
    """Claims come best first. Better ones are met in full; equal ones share evenly."""
    shares = [0] * len(claims)
    used: Counter[Pubkey] = Counter()
    for _, tier in groupby(range(len(claims)), key=lambda i: claims[i].worth):
        hungry = list(tier)
        while hungry:
            fed = []
            for i in hungry:
                claim = claims[i]
                if in_all and shares[i] < claim.wanted and used[claim.wallet] < per_wallet:
                    shares[i] += 1
                    used[claim.wallet] += 1
                    in_all -= 1
                    fed.append(i)
            hungry = fed
    return shares
