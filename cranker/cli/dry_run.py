"""The daemon with a forecast beside it: a log line each minute, and a summary at the end."""

import asyncio
import textwrap
from collections.abc import Sequence

import structlog
from solders.keypair import Keypair

from cranker.cli.printing import columns, sol
from cranker.clock import monotonic
from cranker.inspection import forecast
from cranker.inspection.forecast import Forecast, Outlook
from cranker.model.words import plural
from cranker.service import serve
from cranker.settings import Settings
from cranker.tracking.scanner import IDLE_INTERVAL_S

log = structlog.get_logger()

_LOG_INTERVAL_S = 60.0
_RIVALS_SHOWN = 5
_TRUSTWORTHY_S = 3600

_ASSUMPTIONS = (
    f"Cautious: we win {forecast.CAUTIOUS_WIN_SHARE:.0%} of the turns that others take, at the "
    f"winners' median price, paying {forecast.CAUTIOUS_FEES_PER_RACE_WON} fees for each; of the "
    "untaken turns we get only those that were rehearsed, at "
    f"{forecast.CAUTIOUS_FEES_PER_UNTAKEN_TURN} fees each. Hopeful: we win every turn, at the "
    "lowest price that lands, and waste no fee. Both assume that work keeps arriving as it did "
    "here, and that rivals do not react. A turn takes "
    f"{forecast.MOST_RPC_CALLS_PER_TURN} calls in the cautious case. In the hopeful one, whose "
    f"calls are shown, it takes {forecast.DIRECT_CALLS_PER_TURN}, or "
    f"{forecast.FEWEST_RPC_CALLS_PER_TURN} with CRANKER_DIRECT off."
)


async def serve_and_forecast(
    settings: Settings, wallets: Sequence[Keypair], stop: asyncio.Event, hangup: asyncio.Event
) -> Outlook | None:
    seen = Forecast(
        settings.policy(), settings.scan_interval or IDLE_INTERVAL_S, direct=settings.direct
    )
    daemon = asyncio.create_task(
        serve(settings, wallets, stop, [lambda fact: seen.saw(fact, monotonic())], hangup)
    )
    while True:
        ended, _ = await asyncio.wait([daemon], timeout=_LOG_INTERVAL_S)
        if outlook := seen.outlook(monotonic()):
            _log(outlook)
        if ended:
            await daemon
            return outlook


def _log(outlook: Outlook) -> None:
    log.info(
        "forecast",
        watched_s=round(outlook.watched_s),
        turns_per_hour=outlook.turns_per_hour,
        paying_turns_per_hour=outlook.paying_turns_per_hour,
        winners=[
            {
                "signer": rival.signer,
                "share": round(rival.share, 2),
                "price_microlamports": rival.price_microlamports,
            }
            for rival in outlook.rivals[:_RIVALS_SHOWN]
        ],
        waiting_runs=outlook.waiting_runs,
        waiting_turns=outlook.waiting_turns._asdict(),
        waiting_profit_lamports=outlook.waiting_profit_lamports._asdict(),
        waiting_calls=outlook.waiting_calls,
        hourly_profit_lamports=outlook.hourly_profit_lamports._asdict(),
        hourly_calls=outlook.hourly_calls,
        waiting_after_calls_lamports=outlook.waiting_after_calls_lamports._asdict(),
        hourly_after_calls_lamports=outlook.hourly_after_calls_lamports._asdict(),
    )


def summary(outlook: Outlook | None) -> str:
    if outlook is None:
        return "The dry run ended before it had seen enough for a forecast. Nothing was sent."
    minutes, seconds = divmod(round(outlook.watched_s), 60)
    profits = [
        ("Profit to expect, in SOL", "Cautious", "Hopeful", "RPC calls"),
        ("  Each hour", *map(sol, outlook.hourly_profit_lamports), f"{outlook.hourly_calls:,}"),
        ("    after calls", *map(sol, outlook.hourly_after_calls_lamports), ""),
        (
            "  Once, from what waits now",
            *map(sol, outlook.waiting_profit_lamports),
            f"{outlook.waiting_calls:,}",
        ),
        ("    after calls", *map(sol, outlook.waiting_after_calls_lamports), ""),
    ]
    caveat = " Watch for an hour or more before you rely on this."
    paragraphs = [
        textwrap.fill(
            f"A dry run of {minutes} min {seconds} s; nothing was sent. A full turn costs "
            f"{outlook.fee_lamports:,} lamports before any priority fee."
            + caveat
            * (outlook.watched_s < _TRUSTWORTHY_S),
            80,
        ),
        _taken(outlook),
        _untaken(outlook),
        columns(profits, "<>>>"),
        textwrap.fill(_ASSUMPTIONS, 80),
    ]
    return "\n\n".join(paragraphs)


def _taken(outlook: Outlook) -> str:
    if not outlook.turns_seen:
        return "Nobody took a turn."
    text = (
        f"Others took {plural(outlook.turns_seen, 'turn')}: {outlook.turns_per_hour:,} an hour, "
        f"of which {outlook.paying_turns_per_hour:,} would pay us."
    )
    if not outlook.rivals:
        return f"{text}\nNo winner was sampled, so their price is taken to be zero."
    rows = [("  Winners, from a sample", "Share", "Micro-lamports")] + [
        (f"  {rival.signer}", f"{rival.share:.0%}", f"{rival.price_microlamports:,}")
        for rival in outlook.rivals[:_RIVALS_SHOWN]
    ]
    return f"{text}\n{columns(rows, '<>>')}"


def _untaken(outlook: Outlook) -> str:
    if not outlook.waiting_runs:
        return "No run that would pay us is left waiting."
    rehearsed, estimated = outlook.waiting_turns
    more = f", perhaps {estimated:,} in all" if estimated > rehearsed else ""
    return (
        f"Waiting with no taker: {plural(outlook.waiting_runs, 'run')}, "
        f"{plural(rehearsed, 'turn')} rehearsed{more}."
    )
