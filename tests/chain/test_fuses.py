import hashlib
import hmac

from solders.keypair import Keypair

from cranker.chain.keys.fuses import fuse_keys

SEED = bytes(range(32))


def test_the_rule_for_fuse_keys_never_changes():
    """Operators' lamports lie at these addresses. The rule is the one in docs/wallets.md."""
    keys = fuse_keys(Keypair.from_seed(SEED))
    assert [bytes(key)[:32] for key in keys] == [
        hmac.new(SEED, b"cranker fuse" + bytes([index]), hashlib.sha256).digest()
        for index in range(16)
    ]
    assert str(keys[0].pubkey()) == "5h1KGaFhmwFY17Vf2yJWq7REPw2PttdX7rwWA6c93KJv"
    assert str(keys[15].pubkey()) == "3oWLYHmy5i9VGmoBKBhnzrxvsPo9zxdAbmPWFNtAFEm8"
