"""The engine's simulation keeps the localnet's rules."""

import pytest

from tests.engine.makers import address
from tests.engine.world import Rival, Transaction, World

WALLET, FUSE = address("wallet"), address("fuse")


def test_a_fuse_is_funded_wins_and_blows_once():
    world = World("public", lost_share=0, late_share=0, jitter_s=0)
    run, world.lamports[WALLET] = world.open_run(), 10**9

    def send(signer, run, turn, to, lamports):
        sent = Transaction(
            signer, run, turn, int(bool(run)), 0, 10**9, transfers=((to, lamports),), owner=WALLET
        )
        world.forward(sent)
        world.play(2)
        return sent

    assert send(FUSE, run, 0, WALLET, 15_000).slot is not None  # not yet an account, so rich
    world.lamports[FUSE] = 0
    assert send(FUSE, run, 1, WALLET, 15_000).slot is None
    assert send(WALLET, None, 0, FUSE, world.rent - 1).error == "InsufficientFundsForRent"
    assert send(WALLET, None, 0, FUSE, world.rent + 5_000).error is None
    assert send(FUSE, run, 1, WALLET, 15_000).error is None
    assert world.balances[FUSE] == world.rent + 5_000
    world.pays = False
    assert send(FUSE, run, 2, WALLET, 15_000).error == "InsufficientFundsForRent"
    assert send(FUSE, run, 2, WALLET, 0).slot is None
    books = world.books[WALLET]
    assert (books.turns, books.failures, books.wasted, books.profit) == (2, 1, 15_000, 15_000)
    assert sum(world.balances.values()) == 10**9 + books.profit


@pytest.mark.parametrize(
    ("profile", "least"),
    [("today", 6), ("public", 4), ("public-lossy", 2), ("public-jitter", 2), ("public-busy", 1.5)],
)
def test_a_streaming_rival_recovers_from_its_gaps(profile, least):
    world = World(profile)
    rival = Rival(world, world.open_run(), 1_500, kind="streaming")
    world.play(200)
    world.skip(3_600)
    world.play(200)
    assert least < world.rate(rival.wallet) < 0.2 / 0.03
