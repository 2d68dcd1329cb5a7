"""Values for the engine's tests, with only what a test cares about spelt out."""

import hashlib
from dataclasses import replace
from functools import cache, lru_cache

from msgspec import structs
from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.curta import RunHead, RunState
from cranker.engine.windows.record import Entry
from cranker.model.leaders import Window
from cranker.model.records import Footprint, Order, Route, RunKey, Signed

FULL_TURN_UNITS = 1_360_000


@cache
def address(name):
    return Pubkey(hashlib.sha256(name.encode()).digest())


FOOTPRINT = Footprint(
    tuple(address(f"section {n}") for n in range(4)),
    (500_000, 10_000_000, 3_200_000, 3_200_000),
    100_000,
)
_HEAD = RunHead(
    *(address("opener"), address("model"), address("config"), RunState.RUNNING, False),
    *(0, 8, 0, 16, 0),
    turn_reward=20_000,
    royalty=0,
    budget_deposited=10**12,
    budget_remaining=10**12,
    rewards_paid=0,
    royalties_accrued=0,
    protocol_accrued=0,
    turns=0,
    generated=0,
    core_length=624_576,
    opened_slot=1,
    last_slot=1,
    next_turn_cost=20_000,
)
_ORDER = Order(
    *(0, RunKey(address("run"), 1), address("model"), address("opener"), address("wallet")),
    *(0, 1, 0, 5_000, 0, 20_000, Route.PLAIN, False),
)


@lru_cache(maxsize=256)  # most runs stand still in most slots
def head(**fields):
    return replace(_HEAD, **fields)


def order(**fields):
    return structs.replace(_ORDER, **fields)


def entry(first_slot=100, leader="leader", client="Agave", route=Route.DIRECT, **fields):
    return Entry(first_slot, leader, client, route, **fields)


def window(first_slot=100, address=None, one_way_s=0.005, connection=1, client="Agave"):
    address = address or f"address {first_slot}"
    return Window(first_slot, f"leader {first_slot}", client, address, connection, one_way_s, 0.005)


def signed(order, slot=0, at=0.0):
    return Signed(order, Signature(order.nonce.to_bytes(64, "little")), slot, slot + 150, at)
