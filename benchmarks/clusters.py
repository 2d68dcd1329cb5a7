"""The conditions of a case, and the two kinds of cluster that can provide them."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.localnet.books import Books
from cranker.localnet.handle import SOL, Localnet
from cranker.localnet.profiles import profile_named
from cranker.localnet.standin.models import StandinModel, standin_model
from cranker.localnet.standin.runs import PROMPT
from tests.support import real_cluster

MIXED_TURNS = standin_model("stories15M")
# Small turns let a slot hold more than the limit, which counts full ones.
FULL_TURNS = replace(MIXED_TURNS, name="stories15M-full", small_one_in=0)
# Small accounts too: every validator copies them for each turn, on the cores that we share.
LIGHT_TURNS = replace(standin_model("sections40"), small_one_in=0, light=True)
STRETCHED_TURNS = replace(FULL_TURNS, name="stretches", turn_units=1_390_000, stretch_turns=200)

VALIDATOR = "validator"
_CONFIRMED = {"commitment": "confirmed"}
_SLOTS_OUTSIDE_WINDOW = 120  # a rival turns the run while the daemon starts and stops


@dataclass(frozen=True)
class Scene:
    profile: str = "classic"  # a localnet profile, or VALIDATOR
    slots: int = 50
    warm_up_slots: int = 0  # from the first landing, before the slots that are measured
    opening_slot: int = 0  # no run is opened before it
    model: StandinModel = FULL_TURNS
    validators_down: tuple[int, ...] = ()  # of the real ones, by number
    runs: int = 1
    wallets: int = 1
    overrides: Mapping[str, Any] = field(default_factory=dict)
    faults: Mapping[str, Any] = field(default_factory=dict)

    @property
    def limit_turns(self) -> int:
        """The turns that a slot has room for, if each uses the model's usual units."""
        if self.profile == VALIDATOR:
            return real_cluster.ACCOUNT_LIMIT // self.model.turn_units
        profile, units = profile_named(self.profile, **self.overrides), self.model.turn_units
        locks = min(self.runs, self.wallets)
        return min(locks * (profile.account_limit // units), profile.block_limit // units)

    @property
    def max_tokens(self) -> int:
        """Enough that no run ends while it is measured."""
        a_slot = replace(self, runs=1).limit_turns
        turns = a_slot * (self.warm_up_slots + self.slots + _SLOTS_OUTSIDE_WINDOW) * 5 // 4
        most = self.model.config.context_length - len(PROMPT) - 2
        if self.model.stretch_turns:
            return most
        return min(most, turns // self.model.turns_per_token + 1)


class StandIn(Localnet):
    async def calls(self) -> Counter[str]:
        """By method, as the endpoints and the bundle engine counted them."""
        stats = await self.stats(since_slot=2**63)
        return stats.calls + stats.bundle_calls

    async def count(self, name: str) -> int:
        return (await self.stats(since_slot=2**63)).counts[name]


class Agave(real_cluster.RealCluster):
    """The real validators, with as much of `StandIn`'s face as a speed case needs."""

    async def books(self, wallets: Sequence[Keypair], *, entries: bool = True) -> Books:
        return await super().books(wallets)

    async def blocks(self, slots: range) -> int:
        return len(await self.rpc.call("getBlocks", slots[0], slots[-1], _CONFIRMED))

    async def count(self, name: str) -> int:
        return 0


Cluster = StandIn | Agave


@asynccontextmanager
async def cluster_for(scene: Scene, seed: int) -> AsyncIterator[Cluster]:
    if scene.profile == VALIDATOR:
        with real_cluster.running([scene.model], seed=seed) as ports:
            async with Agave(ports) as net:
                await net.set_faults(**scene.faults)
                for number in scene.validators_down:
                    await net.stop_validator(number)
                yield net
        return
    async with StandIn(scene.profile, seed=seed, **scene.overrides) as net:
        await net.publish_model(scene.model)
        await net.set_faults(**scene.faults)
        yield net


async def new_wallets(net: Cluster, count: int) -> list[Keypair]:
    return await asyncio.gather(*(net.new_wallet(10 * SOL) for _ in range(count)))


async def open_runs(net: Cluster, scene: Scene, seed: int) -> list[Pubkey]:
    openings = (
        net.open_run(scene.model, max_tokens=scene.max_tokens, seed=seed + number)
        for number in range(scene.runs)
    )
    return await asyncio.gather(*openings)
