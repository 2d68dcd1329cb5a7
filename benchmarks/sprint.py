"""One cranker alone on a fresh cluster: the daemon, or the baseline, measured in the same way."""

import asyncio
import time
from collections import Counter
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

from solders.keypair import Keypair
from solders.pubkey import Pubkey

from benchmarks import measures
from benchmarks.baseline import PlainCranker
from benchmarks.clusters import Agave, Cluster, Scene, cluster_for, new_wallets, open_runs
from benchmarks.meter import Window
from benchmarks.trial import Trial, reach, require_running, seconds_to_first_win, watch
from cranker.localnet.books import Entry
from tests.support.validator_rpc import PlainRpc


@dataclass(frozen=True)
class Sprint:
    window: Window
    entries: list[Entry]  # those after the window too
    first_turn_s: float | None  # from opening the run
    calls: Counter[str] | None  # from the cranker's start to the window's end
    lag_p99_ms: float | None = None
    late_slots: int = 0
    blocks: int | None = None  # in the window, on real validators

    @property
    def series(self) -> list[int]:
        return measures.turns_by_slot(self.entries, self.window.slots)

    @property
    def turns_a_slot(self) -> float:
        return sum(self.series) / len(self.window.slots)

    @property
    def turns_a_block(self) -> float | None:
        return measures.ratio(sum(self.series), self.blocks)

    @property
    def profit_a_slot(self) -> float:
        return measures.profit_a_slot(self.entries, self.window.slots)

    @property
    def waste(self) -> float | None:
        return measures.waste(self.entries)

    @property
    def calls_a_turn(self) -> float | None:
        return measures.ratio(self.window.calls_a_slot, self.turns_a_slot)

    @property
    def turns_a_slot_from_the_start(self) -> float | None:
        """From the first landing to the window's end, so with the warm-up."""
        first = min((entry.slot for entry in self.entries if not entry.funding), default=None)
        if first is None or first >= self.window.slots.stop:
            return None
        return self._turns_so_far / (self.window.slots.stop - first)

    @property
    def simulations_a_turn(self) -> float | None:
        simulations = self.calls["simulateTransaction"] if self.calls else None
        return measures.ratio(simulations, self._turns_so_far)

    @property
    def _turns_so_far(self) -> int:
        return sum(e.turns_won for e in self.entries if e.slot < self.window.slots.stop)


async def our_sprint(trial: Trial, scene: Scene, *, bundles: bool, **variables: Any) -> Sprint:
    """The daemon is ready, with nothing cached, when the runs are opened."""
    async with trial.cluster(scene) as net:
        wallets = await new_wallets(net, scene.wallets)
        if bundles:
            variables["bundle_url"] = net.bundle_url
        async with trial.daemon(net, wallets, **variables) as daemon:
            await daemon.ready()
            await reach(net, scene.opening_slot)
            opened_s = time.monotonic()
            runs = await open_runs(net, scene, trial.options.seed)
            sprint = await _time(net, wallets, runs, scene, opened_s)
            sprint = replace(sprint, lag_p99_ms=await daemon.lag_p99_ms())
            sprint = replace(sprint, entries=(await trial.finish(daemon)).entries)
        if isinstance(net, Agave):
            return replace(sprint, blocks=await net.blocks(sprint.window.slots))
        return sprint


async def baseline_sprint(scene: Scene, seed: int, starting: asyncio.Lock) -> Sprint:
    """Several may run at once. `starting` makes them start their clusters one at a time."""
    async with AsyncExitStack() as stack:
        async with starting:
            net = await stack.enter_async_context(cluster_for(scene, seed))
        rpc = await stack.enter_async_context(PlainRpc(net.rpc_url))
        wallets = await new_wallets(net, scene.wallets)
        opened_s = time.monotonic()
        runs = await open_runs(net, scene, seed)
        async with asyncio.TaskGroup() as group:
            crankers = [
                group.create_task(PlainCranker(rpc, net.program_id, wallet, run).run())
                for run, wallet in zip(runs, cycle(wallets), strict=False)
            ]
            sprint = await _time(net, wallets, runs, scene, opened_s)
            for cranker in crankers:
                cranker.cancel()
        await net.wait_slots(2)
        books = await net.books(wallets)
        return replace(sprint, entries=books.entries, late_slots=await net.count("late_slots"))


async def _time(
    net: Cluster, wallets: list[Keypair], runs: list[Pubkey], scene: Scene, opened_s: float
) -> Sprint:
    first_turn_s, window = await asyncio.gather(
        seconds_to_first_win(net, wallets, opened_s),
        watch(net, wallets, scene.slots, scene.warm_up_slots),
    )
    calls = await net.calls()
    await require_running(net, runs)
    return Sprint(window, [], first_turn_s, calls)
