"""Does the daemon win against rivals, and does it stop losing when it cannot?

A race has no warm-up, since taking the run from the rival is what it measures.
"""

import asyncio
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from benchmarks import measures
from benchmarks.clusters import Scene, new_wallets, open_runs
from benchmarks.meter import Reading, Window
from benchmarks.results import Figure, Target, check
from benchmarks.trial import RPC_ONLY, Case, Trial, reach, require_running, watch
from cranker.localnet.books import Books
from cranker.localnet.standin.models import standin_model

HOURLY_LIMIT_LAMPORTS = 150_000

_SCENE = Scene(slots=60)
_SHORT_SLOTS = 40
_HEAD_START_SLOTS = 5
_HELD_RUNS = 32
_HOLDER = ("streaming", 200_000)  # at this price even a small turn costs more than it pays
_LAMPORTS = ",.0f"
_WITHIN_LIMIT = Target("≤", HOURLY_LIMIT_LAMPORTS)
_SOME = Target(">", 0)


@dataclass(frozen=True)
class Race:
    window: Window
    limit_turns: int
    books: Books
    rivals_series: list[int]
    reasons: set[str]  # that the log gave for skipping a run

    @property
    def series(self) -> list[int]:
        return measures.turns_by_slot(self.books.entries, self.window.slots)

    def share(self, target: Target | None = None, name: str = "share of turns") -> Figure:
        won = sum(self.series)
        return Figure(name, measures.ratio(won, won + sum(self.rivals_series)), target, style=".1%")

    def profit(self, target: Target | None = None, name: str = "profit a slot, lamports") -> Figure:
        lamports = measures.profit_a_slot(self.books.entries, self.window.slots)
        return Figure(name, lamports, target, style=_LAMPORTS)

    def pace(self, net_profit: Target | None = None, waste: Target | None = None) -> list[Figure]:
        prices = [entry.price for entry in self.books.entries if not entry.funding]
        median = statistics.median(prices) if prices else None
        return [
            Figure("turns a slot", statistics.fmean(self.series), limit=self.limit_turns),
            Figure("waste", measures.waste(self.books.entries), waste, style=".1%", is_cost=True),
            Figure("median price, micro-lamports", median, style=_LAMPORTS, is_cost=True),
            *self.window.figures(self.books.entries, net_profit),
        ]


async def race(
    trial: Trial, scene: Scene, rivals: Sequence[tuple[str, int]] = (), **variables: Any
) -> Race:
    """Each (kind, price) of rival is under way on the scene's runs before the daemon starts."""
    scene = trial.options.fit(scene)
    async with trial.cluster(scene) as net:
        wallets, runs = await asyncio.gather(
            new_wallets(net, 1), open_runs(net, scene, trial.options.seed)
        )
        others = [await net.add_rival(kind, price, runs) for kind, price in rivals]
        await net.wait_slots(_HEAD_START_SLOTS if rivals else 0)
        async with trial.daemon(net, wallets, **variables) as daemon:
            await daemon.ready()
            window = await watch(net, wallets, scene.slots)
            await require_running(net, runs)
            reasons = {event["reason"] for event in daemon.events("run_skipped")}
            books = await trial.finish(daemon)
        theirs = measures.turns_by_slot((await net.books(others)).entries, window.slots)
    return Race(window, scene.limit_turns, books, theirs, reasons)


def _keep_series(trial: Trial, ours: Race) -> None:
    trial.result.series = {"ours": ours.series, "rivals": ours.rivals_series}


async def public_rival(trial: Trial) -> None:
    ours = await race(trial, Scene("public", slots=120), [("streaming", 1_500)], **RPC_ONLY)
    _keep_series(trial, ours)
    trial.add(ours.share(Target("≥", 0.85)), *ours.pace(Target("≥", 125_000), Target("≤", 0.05)))


async def mainnet_rival(trial: Trial) -> None:
    scene = Scene("mainnet", slots=160, faults={"send_rate": 5})
    ours = await race(trial, scene, [("pipelining", 2_000)])
    _keep_series(trial, ours)
    trial.add(ours.share(Target("≥", 0.9)), *ours.pace(Target("≥", 140_000)))


async def held_runs(trial: Trial) -> None:
    scene, seed = trial.options.fit(_SCENE), trial.options.seed
    # Small turns, so that the rival has room for all its runs and the block for ours.
    older = replace(scene, model=standin_model("quick"), runs=_HELD_RUNS)
    async with trial.cluster(scene) as net:
        wallets, held = await asyncio.gather(new_wallets(net, 1), open_runs(net, older, seed))
        rival = await net.add_rival(*_HOLDER, held)
        await net.wait_slots(_HEAD_START_SLOTS)
        async with trial.daemon(net, wallets) as daemon:
            await daemon.ready()
            [newer] = await open_runs(net, scene, seed)
            start = await Reading.of(net)
            await reach(net, start.slot + scene.slots)
            window = Window.between(start, await Reading.of(net))
            await require_running(net, [*held, newer])
            books = await trial.finish(daemon)
        theirs = measures.turns_by_slot((await net.books(rival)).entries, window.slots)
    on_held = [entry for entry in books.entries if entry.run in held]
    series = measures.turns_by_slot([e for e in books.entries if e.run == newer], window.slots)
    limit = scene.limit_turns
    trial.result.series = {"ours": series}
    half = Target("≥", limit / 2, "half the limit")
    trial.add(
        Figure("turns a slot on the newer run", statistics.fmean(series), half, limit=limit),
        _count("turns won on the held runs", sum(entry.turns_won for entry in on_held)),
        _cost("paid failures on them", sum(not entry.turns_won for entry in on_held)),
        Figure("the rival's turns a slot on each", statistics.fmean(theirs) / _HELD_RUNS),
        *window.figures(books.entries),
    )


async def eager(trial: Trial) -> None:
    ours = await race(trial, _SCENE, [("eager", price) for price in (700, 2_000, 4_000)])
    _keep_series(trial, ours)
    trial.add(ours.share(Target("≥", 0.85)), ours.profit(Target("≥", 100_000)), *ours.pace())


async def eager_on_many(trial: Trial) -> None:
    ours = await race(trial, replace(_SCENE, runs=6), [("eager", 2_000)])
    _keep_series(trial, ours)
    trial.add(ours.profit(Target("≥", 80_000)), *ours.pace())


async def pipelining(trial: Trial) -> None:
    rival = [("pipelining", 3_000)]
    ours = await race(trial, _SCENE, rival)
    capped = await race(trial, _SCENE, rival, max_price=400)
    _keep_series(trial, ours)
    without_bidding = capped.profit(name="profit a slot at CRANKER_MAX_PRICE=400")
    trial.add(
        ours.share(Target(">", 0.5)),
        ours.profit(Target(">", without_bidding.ours, "without bidding")),
        *ours.pace(),
        capped.share(name="share of turns at CRANKER_MAX_PRICE=400"),
        without_bidding,
    )


async def escalating(trial: Trial) -> None:
    ours = await race(trial, _SCENE, [("escalating", 1_000)])
    _keep_series(trial, ours)
    trial.add(ours.share(), ours.profit(_SOME), *ours.pace(), _worst_fall(ours.books))


async def low_floor(trial: Trial) -> None:
    ours = await race(trial, Scene(slots=_SHORT_SLOTS, faults={"price_floor": 5_000}))
    trial.add(_count("turns won", ours.books.turns_won, _SOME), ours.profit(_SOME), *ours.pace())


async def high_floor(trial: Trial) -> None:
    ours = await race(trial, Scene(slots=_SHORT_SLOTS, faults={"price_floor": 20_000}))
    paid_lamports = ours.books.fees_lamports + ours.books.tips_lamports
    trial.add(
        _count("paid, lamports", paid_lamports, Target("=", 0)),
        check("the log says price_floor", "price_floor" in ours.reasons),
        *ours.window.figures(ours.books.entries),
    )


async def failing_run(trial: Trial) -> None:
    ours = await race(trial, Scene(slots=_SHORT_SLOTS, model=standin_model("fails-at-6")))
    trial.add(
        _count("turns won", ours.books.turns_won, Target("=", 5)),
        _count("paid failures", ours.books.failed, Target("≤", 2)),
        *ours.window.figures(ours.books.entries),
    )


async def front_runner(trial: Trial) -> None:
    scene = trial.options.fit(Scene(slots=60, runs=3))
    async with trial.cluster(scene) as net:
        wallets, (bait, *others) = await asyncio.gather(
            new_wallets(net, 1), open_runs(net, scene, trial.options.seed)
        )
        await net.add_rival("front-runner", runs=[bait])
        async with trial.daemon(net, wallets, max_loss_per_hour=HOURLY_LIMIT_LAMPORTS) as daemon:
            await daemon.ready()
            window = await watch(net, wallets, scene.slots)
            books = await trial.finish(daemon)
    on_bait = [entry for entry in books.entries if entry.run == bait]
    late = [entry for entry in books.entries if entry.slot in window.slots[scene.slots // 2 :]]
    late_turns = sum(entry.turns_won for entry in late if entry.run in others)
    trial.add(
        _worst_fall(books, _WITHIN_LIMIT),
        _count("loss on that run, lamports", measures.worst_fall_lamports(on_bait), _WITHIN_LIMIT),
        _cost("paid failures on that run", sum(entry.failure is not None for entry in on_bait)),
        _count("turns won on the others in the second half", late_turns, _SOME),
        *window.figures(books.entries),
    )


async def front_runners(trial: Trial) -> None:
    scene = trial.options.fit(Scene(slots=60))
    async with trial.cluster(scene) as net:
        wallet, *openers = await new_wallets(net, 41)
        runs = await asyncio.gather(
            *(net.open_run(scene.model, max_tokens=2, opener=opener) for opener in openers)
        )
        await net.add_rival("front-runner", runs=runs)
        async with trial.daemon(net, [wallet], max_loss_per_hour=HOURLY_LIMIT_LAMPORTS) as daemon:
            await daemon.ready()
            start = await Reading.of(net)
            await watch(net, [wallet], scene.slots // 2)
            await daemon.kill()
            before = await net.books(wallet)
            await daemon.start()
            await daemon.get("/healthz")  # a binding limit keeps it from being ready
            await net.wait_slots(scene.slots // 2)
            window = Window.between(start, await Reading.of(net))
            books = await trial.finish(daemon)
    trial.add(
        _worst_fall(books, _WITHIN_LIMIT),
        # A daemon that sent nothing would keep any limit.
        _count("paid failures before kill -9", before.failed, _SOME),
        _cost("paid failures after it", books.failed - before.failed),
        *window.figures(books.entries),
    )


async def two_copies(trial: Trial) -> None:
    scene = trial.options.fit(_SCENE)
    async with trial.cluster(scene) as net:
        wallets = await new_wallets(net, 2)
        async with trial.daemon(net, wallets[:1]) as one, trial.daemon(net, wallets[1:]) as other:
            await asyncio.gather(one.ready(), other.ready())
            runs = await open_runs(net, scene, trial.options.seed)
            window = await watch(net, wallets, scene.slots)
            await require_running(net, runs)
            copies = await asyncio.gather(trial.finish(one), trial.finish(other))
    together = [entry for books in copies for entry in books.entries]
    trial.add(
        _count(
            "joint profit a slot, lamports", measures.profit_a_slot(together, window.slots), _SOME
        ),
        *window.figures(together),
    )
    for name, books in zip(("first", "second"), copies, strict=True):
        trial.result.series[name] = measures.turns_by_slot(books.entries, window.slots)
        fees = 20 * (measures.ratio(books.fees_lamports, books.landed) or 0)
        fall_lamports = measures.worst_fall_lamports(books.entries)
        note = "20 of its mean fees"
        trial.add(
            _count(f"{name}: net, lamports", books.profit_lamports, Target("≥", 0 - fees, note)),
            _count(f"{name}: worst fall, lamports", fall_lamports, Target("≤", fees, note)),
            _cost(f"{name}: paid failures", books.failed),
            _count(f"{name}: turns won", books.turns_won),
        )


def _count(name: str, value: float, target: Target | None = None) -> Figure:
    return Figure(name, value, target, style=_LAMPORTS)


def _cost(name: str, value: float, target: Target | None = None) -> Figure:
    return replace(_count(name, value, target), is_cost=True)


def _worst_fall(books: Books, target: Target | None = None) -> Figure:
    lamports = measures.worst_fall_lamports(books.entries)
    return _cost("worst fall from a peak, lamports", lamports, target)


PUBLIC_CASE = Case(
    "public-rival", "public, a rival with ten turns out, 30 ms apart, at 1,500", public_rival
)
MAINNET_CASE = Case(
    "mainnet-rival", "mainnet, 5 sends a second, a pipelining rival at 2,000", mainnet_rival
)

CASES = (
    Case("eager", "three eager rivals, at 700, 2,000 and 4,000 micro-lamports", eager),
    Case("eager-many", "an eager rival at 2,000 micro-lamports on each of six runs", eager_on_many),
    Case("pipelining", "a pipelining rival at 3,000 micro-lamports, already under way", pipelining),
    Case(
        "escalating", "a rival that doubles its price on a loss, from 1,000 to 10,000", escalating
    ),
    Case("held-runs", "32 older runs held at 200,000 micro-lamports, and a newer one", held_runs),
    Case("front-runner", "a front-runner on one run of three, 150,000 an hour", front_runner),
    Case("front-runners", "40 openers' runs front-run, 150,000 an hour, a restart", front_runners),
    Case("floor-5000", "a price floor of 5,000 micro-lamports", low_floor),
    Case("floor-20000", "a price floor of 20,000 micro-lamports", high_floor),
    Case("failing-run", "a run that fails for good at its sixth turn", failing_run),
    Case("two-copies", "two copies of the daemon on one run", two_copies),
)
