"""The opener's commands that only read."""

import typer
from solders.pubkey import Pubkey

from cranker.cli.printing import columns
from cranker.cli.session import print_json
from cranker.curta import RunHead
from cranker.curta.client import Client
from cranker.model.words import plural
from cranker.telemetry.text import inert


async def follow(address: Pubkey, as_json: bool, client: Client) -> None:
    """The text goes to standard output, and our own words to standard error."""
    shown, told_chars, was_short = None, 0, False
    async for run in client.follow_run(address):
        head, short = run.head, _is_short(run.head)
        if shown == (shown := (head.generated, head.state, short)):
            continue
        if as_json:
            story = {"prompt": run.prompt, "text": run.text, "tokens": run.tokens}
            print_json(_fields(address, head) | story)
            continue
        whole = run.prompt + run.text
        typer.echo("\n".join(map(inert, whole[told_chars:].split("\n"))), nl=head.ended)
        told_chars = len(whole)
        if head.ended:
            work = f"{plural(head.generated, 'token')} in {plural(head.turns, 'turn')}"
            typer.echo(
                f"\nThe run is {head.state.name.lower()}: {work}. For its rent and budget:\n"
                f"  cranker opener close {address}",
                err=True,
            )
        elif short and not was_short:
            typer.echo(
                f"\n\nThe budget has {head.budget_remaining:,} lamports, and the next turn takes "
                f"{head.next_turn_cost:,}. Waiting for:\n  cranker opener fund {address} AMOUNT\n",
                err=True,
            )
        was_short = short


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
