"""Do many runs of the largest size fit the daemon's memory, and its workers' allowance?"""

import asyncio
from dataclasses import replace

from benchmarks.clusters import Scene, new_wallets
from benchmarks.results import Figure, Target
from benchmarks.subject import peak_mb_of
from benchmarks.trial import Case, Trial
from cranker.localnet.standin.models import standin_model
from cranker.settings.model import Settings

_QUICK = standin_model("quick")
# The vocabulary sizes a run's account: this is just under 10 MiB.
_HUGE = replace(
    _QUICK,
    name="huge",
    config=replace(_QUICK.config, vocab_size=1_310_000),
    turn_units=720_000,
    turns_per_token=1_000,  # so that none is rehearsed to its end, and leaves its worker
)
_SCENE = Scene(model=_HUGE)
_RUNS, _QUICK_RUNS = 24, 3
_TURNS_A_RUN = 12
_MOST_OWN_MB = 200
_DEFAULT_BYTES = Settings.model_fields["rehearsal_memory"].default
_TIGHT_BYTES = 200 * 10**6  # less than the runs' own size
_DEADLINE_S = 180


async def _turn(trial: Trial, name: str, memory_bytes: int, *, announced: bool) -> None:
    """The node sends the whole of a run that is `announced`: opened while the daemon listens."""
    count = _QUICK_RUNS if trial.options.quick else _RUNS
    async with trial.cluster(_SCENE) as net:
        wallets, own_mb, workers_mb = await new_wallets(net, 1), 0.0, 0.0
        if not announced:
            await net.place_runs(count, _HUGE, max_tokens=1)
        memory = f"{memory_bytes // 10**6} MB"
        async with trial.daemon(net, wallets, rehearsal_memory=memory) as daemon:
            await daemon.ready()
            await daemon.until(lambda: daemon.events("websocket_connected"))
            if announced:
                opening = (net.open_run(_HUGE, max_tokens=1) for _ in range(count))
                await asyncio.gather(*opening)

            async def under_way() -> bool:
                nonlocal own_mb, workers_mb
                own, *workers = (peak_mb_of(each.pid) for each in daemon.processes())
                own_mb, workers_mb = max(own_mb, own), max(workers_mb, sum(workers))
                won = (await net.books(wallets, entries=False)).turns_won
                planning = await daemon.metric("cranker_runs", status="planning")
                return bool(won >= count * _TURNS_A_RUN and not planning)

            await daemon.until(under_way, _DEADLINE_S)
            await trial.finish(daemon)
    allowed = Target("≤", memory_bytes / 1e6, "CRANKER_REHEARSAL_MEMORY")
    trial.add(
        Figure(
            f"{name}: the daemon's own peak, MB", own_mb, Target("<", _MOST_OWN_MB), style=".0f"
        ),
        Figure(f"{name}: the workers' peak, MB", workers_mb, allowed, style=".0f"),
    )


async def huge_runs(trial: Trial) -> None:
    trial.judges_total_memory = False
    await _turn(trial, "open at the start", _DEFAULT_BYTES, announced=False)
    await _turn(trial, "opened at once", _DEFAULT_BYTES, announced=True)
    await _turn(trial, "a tight allowance", _TIGHT_BYTES, announced=False)


CASE = Case("huge-runs", "24 long runs of 10 MiB each", huge_runs)
