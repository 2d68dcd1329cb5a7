"""The keys of a wallet's fuses: the small accounts that sign and pay for its turns."""

import hmac

from solders.keypair import Keypair

from cranker.chain.keys.secrets import hide_keypair

# Lamports lie at the addresses that these two give, so neither can ever change.
FUSES_PER_WALLET = 16
_LABEL = b"cranker fuse"


def fuse_keys(wallet: Keypair) -> list[Keypair]:
    """Fuse i's seed is HMAC-SHA256 of the label and the byte i, keyed by the wallet's seed."""
    seed = bytes(wallet)[:32]
    keys = [
        Keypair.from_seed(hmac.digest(seed, _LABEL + bytes([index]), "sha256"))
        for index in range(FUSES_PER_WALLET)
    ]
    for key in keys:
        hide_keypair(key)
    return keys
