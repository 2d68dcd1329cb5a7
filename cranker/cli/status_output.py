"""What `cranker status` prints for people."""

import textwrap
import time

from cranker.cli.printing import columns, sol
from cranker.model.leaders import UNKNOWN_CLIENT
from cranker.model.reasons import TURNING
from cranker.model.status import EndpointStatus, Status
from cranker.model.words import plural
from cranker.telemetry.text import inert

_RIVALS_SHOWN = 5
_UNWATCHED = "  A backed-off run is not watched: its turns count later, mostly as unknown."


def status_text(status: Status) -> str:
    sections = (_warning, _profit, _runs, _rivals, _leaders, _wallets, _limits, _endpoints)
    return "\n\n".join(filter(None, [inert(status.summary), *(each(status) for each in sections)]))


def _warning(status: Status) -> str:
    return textwrap.fill((status.warning or "").removeprefix(status.summary).strip(), 100)


def _leaders(status: Status) -> str:
    if not (status.clients and (worst := status.clients[0]).cost_lamports):
        return ""
    client = "an unknown client" if worst.name == UNKNOWN_CLIENT else inert(worst.name)
    return (
        f"Leaders that run {client} cost most: they earned {sol(worst.cost_lamports)} SOL less "
        f"than others lately.\n  {plural(worst.windows, 'window')}, "
        f"{plural(worst.landed_turns, 'turn')} landed of {worst.forecast_turns:,} forecast."
    )


def _profit(status: Status) -> str:
    rows = [("Profit, in SOL", "Before calls", "After calls")] + [
        (f"  {name}", sol(each.profit_lamports), sol(each.profit_after_calls_lamports))
        for name, each in (("Last hour", status.last_hour), ("Last day", status.last_day))
    ]
    lines, history = [columns(rows, "<>>")], status.history
    if history.catching_up:
        done, left = history.fetched_transactions, history.waiting_transactions
        to_go = f"{left:,} to go" if left else "more to be listed"
        lines.append(f"  Catching up from the chain: {done:,} transactions read, {to_go}.")
    if history.unbooked_before is not None:
        when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(history.unbooked_before))
        cure = "`cranker rebuild --since DATE` fetches it"
        lines.append(f"  This key has a past, and the books hold nothing before {when}: {cure}.")
    return "\n".join(lines)


def _runs(status: Status) -> str:
    if not status.runs:
        return "No run is open."
    rows = [("Runs", "Turns", "Reward", "State")] + [
        (
            f"  {run.address}",
            f"{run.turns:,}",
            f"{run.reward_lamports:,}",
            f"turning, slowly: {status.meanings.get(run.slowdown)}"
            if run.slowdown and run.status == TURNING
            else run.status,
        )
        for run in status.runs
    ]
    lines = [columns(rows, "<>><")]
    if (hidden := sum(status.run_counts.values()) - len(status.runs)) > 0:
        lines.append(f"  ...and {hidden:,} more, which --all lists.")
    counts = status.run_counts.items()
    legend = [(f"  {count:,}", f"{name}: {status.meanings[name]}") for name, count in counts]
    return "\n".join([*lines, "Runs in each state", columns(legend, "><")])


def _rivals(status: Status) -> str:
    since = time.strftime("since %H:%M:%S UTC", time.gmtime(status.rivals_since))
    if not status.rivals:
        return f"No rival has been seen on our runs {since}."
    rows = [(f"Rivals {since}", "Share", "Price", "Route", "Rewards taken", "Our lost fees")] + [
        (
            f"  {rival.address or 'unknown'}",
            f"{rival.share:.0%}",
            "-" if rival.price_microlamports is None else f"{rival.price_microlamports:,}",
            rival.route or "-",
            f"{rival.rewards_lamports:,}",
            f"{rival.lost_fees_lamports:,}",
        )
        for rival in status.rivals[:_RIVALS_SHOWN]
    ]
    lines = [columns(rows, "<>><>>")]
    if (hidden := len(status.rivals) - _RIVALS_SHOWN) > 0:
        lines.append(f"  ...and {hidden:,} more, which --json lists.")
    units = "  Amounts are lamports; prices are micro-lamports a compute unit."
    return "\n".join([*lines, units, _UNWATCHED])


def _wallets(status: Status) -> str:
    rows = [("Wallets, in SOL", "Balance", "Fuses", "In fuses", "")] + [
        (
            f"  {wallet.address}",
            "not read yet" if wallet.balance_lamports is None else sol(wallet.balance_lamports),
            str(wallet.fuses),
            sol(wallet.fuse_lamports),
            wallet.fault or "too low to pay a fee" * wallet.low,
        )
        for wallet in status.wallets
    ]
    return columns(rows, "<>>><")


def _limits(status: Status) -> str:
    rows = [("Limits, in SOL", "Room left", "Of")] + [
        (f"  {limit.setting}", sol(limit.room_lamports), sol(limit.limit_lamports))
        for limit in status.limits
    ]
    return columns(rows, "<>>")


def _endpoints(status: Status) -> str:
    rows = [
        ("Endpoints", ""),
        *((f"  {each.name}", _health(each)) for each in status.endpoints),
        ("  websocket", "live" if status.websocket_live else "down, so the daemon polls"),
        ("Routes", ""),
        *(
            (
                f"  {route.name}",
                route.state + f": {inert(route.reason)}" if route.reason else route.state,
            )
            for route in status.routes
        ),
    ]
    return columns(rows, "<<")


def _health(endpoint: EndpointStatus) -> str:
    if not endpoint.healthy:
        return f"down: {inert(endpoint.problem)}"
    latency = "" if endpoint.latency_ms is None else f", {endpoint.latency_ms:,} ms"
    return f"healthy{latency}" + f", {endpoint.lag_slots:,} slots behind" * bool(endpoint.lag_slots)
