"""With 10,000 runs known, how soon does `cranker status` answer, and does watching cost turns?"""

import asyncio
import json
import statistics
import time
from dataclasses import replace

from benchmarks.clusters import Scene, StandIn, new_wallets, open_runs
from benchmarks.measures import ratio, turns_by_slot
from benchmarks.results import Figure, Target
from benchmarks.subject import Subject, peak_mb_of
from benchmarks.trial import Case, Trial, first_landing, reach
from cranker.control.client import ask
from cranker.model.status import Status, StatusRequest
from tests.support.commands import started, succeeded

_SCENE = Scene("today", slots=40, warm_up_slots=20)
_KNOWN_RUNS, _REWARD_BELOW_FEE = 10_000, 4_000
_ROUNDS, _QUICK_ROUNDS = 4, 1
_ASKINGS = 5
_LEAST_SHARE = 0.99  # a window's ends can each cut a slot's turns
_SLOTS_OF_ALL = 2_000


async def _slowest_s(daemon: Subject, *arguments: str) -> float:
    """From the command's start to its end, as an operator waits."""
    seconds = []
    for _ in range(_ASKINGS):
        began_s = time.monotonic()
        await succeeded(daemon, *arguments)
        seconds.append(time.monotonic() - began_s)
    return max(seconds)


def _slowest_reply_s(daemon: Subject) -> float:
    """The daemon's part, for every run: the rest is Python's start and the printing."""
    seconds = []
    for _ in range(_ASKINGS):
        began_s = time.monotonic()
        ask(daemon.variables["state_dir"], "status", Status, StatusRequest())
        seconds.append(time.monotonic() - began_s)
    return max(seconds)


async def _window(net: StandIn, slots: int) -> range:
    first = await net.slot() + 1
    await reach(net, first + slots)
    return range(first, first + slots)


async def _watched_window(net: StandIn, daemon: Subject, slots: int) -> range:
    """As JSON, which lists every run and so asks the most of the daemon."""
    async with started(daemon, "status", "--watch", "--json") as watcher:
        await watcher.stdout.readexactly(1)
        reading = asyncio.create_task(watcher.stdout.read())  # a full pipe would hold it up
        window = await _window(net, slots)
        watcher.terminate()
        await reading
        return window


async def status(trial: Trial) -> None:
    scene, quick = trial.options.fit(_SCENE), trial.options.quick
    async with trial.cluster(scene) as net:
        await net.place_runs(_KNOWN_RUNS, reward=_REWARD_BELOW_FEE)
        wallets = await new_wallets(net, 1)
        await open_runs(net, replace(scene, slots=_SLOTS_OF_ALL), trial.options.seed)
        async with trial.daemon(net, wallets) as daemon:
            await reach(net, (await first_landing(net, wallets) or 0) + scene.warm_up_slots)
            alone, watched = [], []
            for _ in range(_QUICK_ROUNDS if quick else _ROUNDS):
                alone.append(await _window(net, scene.slots))
                watched.append(await _watched_window(net, daemon, scene.slots))
            listed = len(json.loads(await succeeded(daemon, "status", "--json"))["runs"])
            trial.add(Figure("runs listed", listed, Target(">", _KNOWN_RUNS), style=",.0f"))
            for command in ("status", "status --all", "status --json"):
                seconds = await _slowest_s(daemon, *command.split())
                trial.add(Figure(f"{command}, slowest of five, s", seconds, Target("≤", 1)))
            reply_s = await asyncio.to_thread(_slowest_reply_s, daemon)
            own_mb = peak_mb_of(daemon.process.pid)
            trial.add(
                Figure("the socket's reply, slowest of five, s", reply_s, Target("≤", 1)),
                Figure("the daemon's own peak, MB", own_mb, style=".0f", is_cost=True),
            )
            entries = (await trial.finish(daemon)).entries

    def turns_a_slot(windows: list[range]) -> float:
        return statistics.fmean(n for each in windows for n in turns_by_slot(entries, each))

    without, with_watch = turns_a_slot(alone), turns_a_slot(watched)
    trial.add(
        Figure("turns a slot, unwatched", without, limit=scene.limit_turns),
        Figure("turns a slot, watched", with_watch, limit=scene.limit_turns),
        Figure("watched over unwatched", ratio(with_watch, without), Target("≥", _LEAST_SHARE)),
    )


CASE = Case("status", "10,000 runs known while one is turned, with and without --watch", status)
