"""The opener's commands that only read."""

import asyncio
from collections.abc import AsyncIterator

import typer
from solders.pubkey import Pubkey

from cranker.cli.names import run_named
from cranker.cli.opener.orders import why_no_tokens
from cranker.cli.printing import columns
from cranker.cli.session import print_json
from cranker.curta import Run, RunHead, RunState
from cranker.curta.client import Client
from cranker.model.words import plural
from cranker.telemetry.text import inert

_STALLED_S = 15.0


async def follow(name: str, as_json: bool, client: Client) -> None:
    """The text goes to standard output, and our own words to standard error."""
    address = await run_named(client, name)
    shown, told_chars = None, 0
    async for run, stalled in _changes(client, address):
        head, short = run.head, _is_short(run.head)
        if shown == (head.generated, head.state, short, stalled):
            continue
        was_short, shown = shown and shown[2], (head.generated, head.state, short, stalled)
        why = await _why_empty(client, head) if head.ended and not head.generated else None
        if as_json:
            story = {"prompt": run.prompt, "text": run.text, "tokens": run.tokens}
            print_json(_fields(address, head) | story | {"stalled": stalled, "why_empty": why})
            continue
        whole = run.prompt + run.text
        typer.echo("\n".join(map(inert, whole[told_chars:].split("\n"))), nl=head.ended)
        told_chars = len(whole)
        if head.ended:
            work = f"{plural(head.generated, 'token')} in {plural(head.turns, 'turn')}."
            typer.echo(
                f"\nThe run is {head.state.name.lower()}: {f'{work} {why}' if why else work} "
                f"For its rent and budget:\n  cranker opener close {address}",
                err=True,
            )
        elif stalled:
            typer.echo(
                f"\n\nNobody is turning this run: it is funded, and has had no turn for "
                f"{_STALLED_S:g} s. Wait, or run a cranker of your own with\n"
                f"  CRANKER_SPONSOR_OPENERS={head.opener}\n",
                err=True,
            )
        elif short and not was_short:
            typer.echo(
                f"\n\nThe budget has {head.budget_remaining:,} lamports, and the next turn takes "
                f"{head.next_turn_cost:,}. Waiting for:\n  cranker opener fund {address} AMOUNT\n",
                err=True,
            )


async def _changes(client: Client, address: Pubkey) -> AsyncIterator[tuple[Run, bool]]:
    """The run after each change, and with True once whenever it stands still though funded."""
    updates = client.follow_run(address)
    run: Run | None = await anext(updates)
    while run:
        yield run, False
        coming = asyncio.ensure_future(anext(updates, None))
        try:
            await asyncio.wait([coming], timeout=_STALLED_S)
            # Read once more, or a node that is down would pass for an idle run.
            waiting = not (coming.done() or _is_short(run.head))
            if waiting and await client.get_run_head(address) == run.head:
                yield run, True
            run = await coming
        finally:
            coming.cancel()


async def _why_empty(client: Client, head: RunHead) -> str:
    if head.state is RunState.CANCELLED:
        return "It was cancelled before its first token."
    return why_no_tokens(await client.get_model(head.model), head.prompt_length)


async def print_runs(opener: Pubkey, as_json: bool, client: Client) -> None:
    found = await client.list_runs(opener=opener)
    runs = sorted(found.items(), key=lambda run: run[1].opened_slot)
    if as_json:
        print_json({"runs": [_fields(*run) for run in runs]})
        return
    rows = [
        (
            str(address),
            "needs funds" if _is_short(head) else head.state.name.lower(),
            f"{head.generated}/{head.max_tokens}",
            f"{head.budget_remaining:,}",
        )
        for address, head in runs
    ]
    table = columns([("Run", "State", "Tokens", "Budget left"), *rows], "<<>>")
    typer.echo(table if rows else f"{opener} has no runs.")


def _is_short(head: RunHead) -> bool:
    """Crankers leave such a run alone, so it may never be marked as starved."""
    return not head.ended and head.budget_remaining < head.next_turn_cost


def _fields(address: Pubkey, head: RunHead) -> dict[str, object]:
    return {
        "run": address,
        "model": head.model,
        "state": head.state.name.lower(),
        "needs_funds": _is_short(head),
        "turns": head.turns,
        "generated": head.generated,
        "max_tokens": head.max_tokens,
        "seed": head.seed,
        "budget_remaining_lamports": head.budget_remaining,
    }
