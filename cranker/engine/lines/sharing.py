"""Which runs have a wallet and room in the blocks, taken in their order."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
from solders.pubkey import Pubkey


class Claim(Struct, frozen=True):
    units: int  # that it would use of one slot; zero if it has nothing to send
    least_units: int  # that one of its transactions requests
    wallet: Pubkey | None  # that its line pays into


def share_out(
    claims: Sequence[Claim], wallets: Sequence[Pubkey], account_units: int, block_units: int
) -> list[Pubkey | None]:
    """Each claim's wallet, or None if it must wait.

    All of a wallet's fuses write to it, so together they get one account's units. One claim more
    than the blocks have been seen to take is let in, to show whether they would take more.
    """
    given = Counter[Pubkey]()
    expected = Counter[Pubkey | None]()
    for claim in claims:
        expected[claim.wallet] += claim.units
    shares: list[Pubkey | None] = []
    for claim in claims:
        choices = [claim.wallet] if claim.wallet in wallets else wallets
        fitting = [
            w
            for w in choices
            if w and given[w] + claim.least_units <= max(account_units, claim.least_units)
        ]
        wallet = min(fitting, key=expected.__getitem__, default=None)
        if wallet and claim.units and given.total() < block_units + claim.least_units:
            given[wallet] += claim.units
            expected[wallet] += 0 if claim.wallet else claim.units
            shares.append(wallet)
        else:
            shares.append(None)
    return shares
