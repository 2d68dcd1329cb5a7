"""The validators of a modelled cluster: what each runs, where it stands and how it misbehaves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import TypeVar

from solders.keypair import Keypair

from cranker.localnet.profiles import Profile

REPEAT_FILTER_S = 2.0
_PUBLIC_VALIDATORS = 64

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Client:
    name: str  # its `clientId`
    batch_s: float = 0.0  # it sorts what arrived in this time; 0: it runs each on arrival
    has_builder: bool = False  # a service outside the validator keeps its queue
    is_firedancer: bool = False


_AGAVE, _BAM = Client("Agave"), Client("AgaveBam", 0.05, has_builder=True)

# Each table gives so many of mainnet's hundred leaders.
_CLIENTS = {
    _BAM: 38,
    Client("HarmonicAgave", 0.045, has_builder=True): 20,
    Client("HarmonicFiredancer", 0.045, has_builder=True): 11,
    Client("JitoLabs"): 23,
    _AGAVE: 1,
    Client("Firedancer", 0.03, is_firedancer=True): 7,
}
_NEAR_S = 0.001, 0.01
_DISTANCES_S = {_NEAR_S: 70, (0.045, 0.055): 20, (0.115, 0.115): 10}
_IDLE_CLOSES_S = {math.inf: 85, 1.0: 15}
_SWALLOWED_SHARES = {0.02: 94, 0.2: 6}


@dataclass(frozen=True, slots=True)
class Leader:
    number: int
    address: int  # leaders with the same one share a port and a queue
    distance_s: float  # least time from a node
    rank_floor: int  # other traffic leaves no room below this rank
    filter_phase_s: float  # so that leaders do not all clear their repeat filters at once
    client: Client = _AGAVE
    idle_close_s: float = math.inf  # it closes a connection this long after its last stream
    swallowed_share: float = 0.0  # of 50 ms spans, in which all that it takes in is lost

    @property
    def identity(self) -> Keypair:
        return Keypair.from_seed(self.number.to_bytes(32, "little"))


def leaders_of(profile: Profile, seed: int) -> list[Leader]:
    random = Random(f"{seed} leaders")
    count = sum(_CLIENTS.values()) if profile.mainnet_leaders else _PUBLIC_VALIDATORS
    count = count if profile.leaders_rotate else 1
    leaders = [
        Leader(
            number=number,
            address=number,
            distance_s=profile.leader_delay_s + profile.leader_spread_s * (place + 0.5) / count,
            rank_floor=profile.rank_floors[place % len(profile.rank_floors)],
            filter_phase_s=random.random() * REPEAT_FILTER_S,
        )
        for number, place in enumerate(random.sample(range(count), count))
    ]
    if not profile.mainnet_leaders:
        return leaders
    clients, distances = _deal(_CLIENTS, random), _deal(_DISTANCES_S, random)
    closes, shares = _deal(_IDLE_CLOSES_S, random), _deal(_SWALLOWED_SHARES, random)
    leaders = [
        replace(
            leader,
            client=clients[n],
            distance_s=leader.distance_s + random.uniform(*distances[n]),
            idle_close_s=closes[n],
            swallowed_share=shares[n],
        )
        for n, leader in enumerate(leaders)
    ]
    # Only leaders that are alike share an address, so that every table above still holds.
    usual = _BAM, _NEAR_S, math.inf, min(_SWALLOWED_SHARES)
    alike = [n for n in range(count) if (clients[n], distances[n], closes[n], shares[n]) == usual]
    for place, n in enumerate(alike):
        first = leaders[alike[place - place % profile.leaders_per_address]]
        leaders[n] = replace(first, number=n, rank_floor=leaders[n].rank_floor)
    return leaders


def _deal(table: dict[T, int], random: Random) -> Sequence[T]:
    return random.sample(list(table), sum(table.values()), counts=list(table.values()))
