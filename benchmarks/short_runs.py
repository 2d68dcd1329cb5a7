"""How soon is a short run turned? Whoever starts first wins it."""

import asyncio
import statistics
from functools import partial
from random import Random

from solders.pubkey import Pubkey

from benchmarks.clusters import Scene, StandIn, new_wallets, open_runs
from benchmarks.meter import Reading, Window
from benchmarks.results import Figure, Target
from benchmarks.trial import PATIENCE_S, Case, Trial, first_landing
from cranker.curta import RunState
from cranker.localnet.standin.models import standin_model
from tests.support.waiting import until

FIRST_TURN = "opening to first turn, median slots"
LAST_TURN = "opening to last turn, median slots"

_SCENE = Scene("mainnet", slots=100, faults={"send_rate": 5})
_MODEL, _TURNS = standin_model("stories260K"), 60
_RUNS, _QUICK_RUNS = 7, 2
_QUIET_S = 9.0  # long enough for the daemon to close its connections
_BUSY_GAP_S = 1.0


async def _turn_one(net: StandIn, seed: int) -> tuple[Pubkey, int]:
    """Opens a run, waits for its end, and gives the slot in which it opened."""
    run = await net.open_run(_MODEL, max_tokens=_TURNS // _MODEL.turns_per_token, seed=seed)

    async def complete() -> bool:
        return (await net.run_head(run)).state is RunState.COMPLETE

    await until(complete, PATIENCE_S)
    return run, (await net.run_head(run)).opened_slot


async def short_runs(trial: Trial, *, beside_long: bool) -> None:
    options, opened_slots = trial.options, {}
    random = Random(options.seed)
    async with trial.cluster(_SCENE) as net:
        wallets = await new_wallets(net, 1)
        await net.publish_model(_MODEL)
        async with trial.daemon(net, wallets) as daemon:
            await daemon.ready()
            if beside_long:
                await open_runs(net, _SCENE, options.seed)
                await first_landing(net, wallets)
            start = await Reading.of(net)
            for number in range(_QUICK_RUNS if options.quick else _RUNS):
                # The draw moves the opening about within a leader's window.
                gap_s = _BUSY_GAP_S if beside_long or options.quick else _QUIET_S
                await asyncio.sleep(gap_s + random.random())
                run, opened_slots[run] = await _turn_one(net, number)
            window = Window.between(start, await Reading.of(net))
            entries = (await trial.finish(daemon)).entries
    waits = [
        [each.slot - opened for each in entries if each.run == run and each.turns_won]
        for run, opened in opened_slots.items()
    ]
    firsts, lasts = list(map(min, waits)), list(map(max, waits))
    trial.result.details["slots from the opening"] = {"first": firsts, "last": lasts}
    for name, slots, most in ((FIRST_TURN, firsts, 2), (LAST_TURN, lasts, 8)):
        target = None if beside_long else Target("≤", most)
        trial.add(Figure(name, statistics.median(slots), target, style="g", is_cost=True))
    trial.add(*window.figures(entries))


AFTER_QUIET = Case(
    "short-runs",
    "mainnet, 5 sends a second, runs of 60 turns after quiet spells",
    partial(short_runs, beside_long=False),
)
BESIDE_LONG = Case(
    "short-beside-long",
    "the same runs, opened while a long one is turned",
    partial(short_runs, beside_long=True),
)
