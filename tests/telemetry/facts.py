"""Small records for telemetry to be shown."""

import itertools
import time

from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.model.records import Booking, Order, Route, RunKey, Signed

_nonces = itertools.count()


def run_key():
    return RunKey(Pubkey.new_unique(), 1)


def signed(*, turns=1, route=Route.PLAIN, sponsored=False):
    order = Order(
        nonce=next(_nonces),
        run=run_key(),
        model=Pubkey.default(),
        opener=Pubkey.default(),
        wallet=Pubkey.default(),
        first_turn=0,
        turn_count=turns,
        price_microlamports=1,
        fee_lamports=5_000,
        tip_lamports=0,
        reward_lamports=20_000 * turns,
        route=route,
        sponsored=sponsored,
    )
    return Signed(order, Signature.new_unique(), 1, 150, time.time())


def booking(outcome, *, fee=0, tip=0, reward=0, **order):
    return Booking(signed(**order), outcome, 2, fee, tip, reward, time.time())
