"""A local runtime for the program, with the features that its cluster has activated."""

from collections.abc import Iterable
from functools import cache

from solders.litesvm import LiteSVM
from solders.pubkey import Pubkey

FEATURE_BYTES = 9

_FEATURE_PROGRAM = Pubkey.from_string("Feature111111111111111111111111111111111111")


@cache
def newer_features() -> tuple[Pubkey, ...]:
    """Those that solders knows, and that mainnet had not activated when it was released."""
    return tuple(sorted(LiteSVM.mainnet_feature_set().inactive, key=bytes))


def is_active(owner: Pubkey, data: bytes) -> bool:
    """By a feature's account. Anyone can send lamports to its address, so the owner counts."""
    return owner == _FEATURE_PROGRAM and data.startswith(b"\1")


def runtime_with(active_newer_features: Iterable[Pubkey]) -> LiteSVM:
    features = LiteSVM.mainnet_feature_set()
    for feature in active_newer_features:
        features.activate(feature, 0)
    return (
        LiteSVM.default()
        .with_feature_set(features)
        .with_builtins()
        .with_sysvars()
        .with_sigverify(False)
        .with_blockhash_check(False)
        .with_transaction_history(0)  # or every transaction would be kept
    )
