"""How many transactions each run may have in flight when wallets or blocks run short."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from math import inf

from solders.pubkey import Pubkey


@dataclass(frozen=True, slots=True)
class Claim:
    worth: tuple[bool, int]
    wallet: Pubkey
    wanted: int
    least: int = 0  # set in a race, and for a bundle: fewer than this are no use


def share_out(
    claims: Sequence[Claim], per_wallet: int, in_all: int, sustained: float = inf
) -> list[int]:
    """Claims come best first, and better ones are met in full.

    Equal ones share evenly. What they leave goes to their equals in a race, one for each wallet,
    and within the depth that the endpoints' rate of sends keeps `sustained`: a race is won by
    being ahead, so a little for each would lose them all.
    """
    shares = [0] * len(claims)
    used: Counter[Pubkey] = Counter()
    racing: set[Pubkey] = set()

    def give(i: int, most: int) -> bool:
        claim = claims[i]
        room = min(per_wallet - used[claim.wallet], in_all - used.total())
        more = min(most, claim.wanted - shares[i], room)
        if more < max(1, claim.least):
            return False
        shares[i] += more
        used[claim.wallet] += more
        return True

    for _, group in groupby(range(len(claims)), key=lambda i: claims[i].worth):
        tier = list(group)
        hungry = [i for i in tier if not claims[i].least]
        while hungry:
            hungry = [i for i in hungry if give(i, 1)]
        for i in tier:
            if claims[i].least and claims[i].wallet not in racing:
                give(i, int(min(claims[i].wanted, sustained - used.total())))
                if shares[i] > 1:
                    racing.add(claims[i].wallet)
    return shares
