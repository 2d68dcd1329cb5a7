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
from tests.support.daemon import Daemon
from tests.support.validator import Validator

MIXED_TURNS = standin_model("stories15M")
# Small turns let a slot hold more than the limit, which counts full ones.
FULL_TURNS = replace(MIXED_TURNS, name="stories15M-full", small_one_in=0)

VALIDATOR = "validator"
_VALIDATOR_ACCOUNT_LIMIT = 40_000_000  # Agave 4.1.2 with every feature active
_SLOTS_OUTSIDE_WINDOW = 120  # a rival turns the run while the daemon starts and stops


@dataclass(frozen=True)
class Scene:
    profile: str = "classic"  # a localnet profile, or VALIDATOR
    slots: int = 50
    warm_up_slots: int = 0  # from the first landing, before the slots that are measured
    model: StandinModel = FULL_TURNS
    runs: int = 1
    wallets: int = 1
    overrides: Mapping[str, Any] = field(default_factory=dict)
    faults: Mapping[str, Any] = field(default_factory=dict)

    @property
    def limit_turns(self) -> int:
        """The turns that a slot has room for, if each uses the model's usual units."""
        if self.profile == VALIDATOR:
            return _VALIDATOR_ACCOUNT_LIMIT // self.model.turn_units
        profile, units = profile_named(self.profile, **self.overrides), self.model.turn_units
        locks = min(self.runs, self.wallets)
        return min(locks * (profile.account_limit // units), profile.block_limit // units)

    @property
    def max_tokens(self) -> int:
        """Enough that no run ends while it is measured."""
        a_slot = replace(self, runs=1).limit_turns
        turns = a_slot * (self.warm_up_slots + self.slots + _SLOTS_OUTSIDE_WINDOW) * 5 // 4
        most = self.model.config.context_length - len(PROMPT) - 2
        return min(most, turns // self.model.turns_per_token + 1)


class StandIn(Localnet):
    async def calls(self) -> Counter[str]:
        """By method, as the endpoints and the bundle engine counted them."""
        stats = await self.stats(since_slot=2**63)
        return stats.calls + stats.bundle_calls

    async def count(self, name: str) -> int:
        return (await self.stats(since_slot=2**63)).counts[name]


class Agave(Validator):
    """The validator, with as much of `StandIn`'s face as a speed case needs."""

    daemon: Daemon | None = None

    async def open_run(self, model: StandinModel, **order: Any) -> Pubkey:
        return await super().open_run(model.name, **order)

    async def books(self, wallets: Sequence[Keypair], *, entries: bool = True) -> Books:
        return await super().books(wallets)

    async def calls(self) -> Counter[str]:
        """The validator does not count them, so this is the daemon's own count."""
        calls: Counter[str] = Counter()
        for sample in await self.daemon.samples() if self.daemon else []:
            if sample.name == "cranker_rpc_calls_total":
                calls[sample.labels["method"]] += int(sample.value)
        return calls

    async def count(self, name: str) -> int:
        return 0


Cluster = StandIn | Agave


@asynccontextmanager
async def cluster_for(scene: Scene, seed: int) -> AsyncIterator[Cluster]:
    if scene.profile == VALIDATOR:
        async with Agave([scene.model.name]) as validator:
            yield validator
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
