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
    least: int = 0  # set in a race, where fewer than this would only pay for losing


def share_out(claims: Sequence[Claim], per_wallet: int, in_all: int) -> list[int]:
    """Claims come best first, and better ones are met in full.

    Equal ones share evenly. What they leave goes to their equals in a race, one after another:
    a race is won by being ahead, so a little for each would lose them all.
    """
    shares = [0] * len(claims)
    used: Counter[Pubkey] = Counter()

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
            if claims[i].least:
                give(i, claims[i].wanted)
    return shares
