"""Finds the run or model that a name, or the start of an address, stands for.

What was typed is never quoted back, since it may be a key pasted by mistake.
"""

from collections.abc import Mapping
from contextlib import suppress

from solders.pubkey import Pubkey

from cranker.curta.client import Client

SHORTEST_PREFIX = 4  # or a slip of the hand would often name somebody's run
_LISTED = 5


async def run_named(client: Client, text: str, opener: Pubkey | None = None) -> Pubkey:
    """With `opener`, only its runs are considered."""
    if address := _whole(text):
        return address
    runs = await client.list_runs(opener=opener)
    found = {each: f"opened by {head.opener}" for each, head in runs.items() if _starts(each, text)}
    return _only(found, "run", f"no run{' of yours' * bool(opener)} has an address")


async def model_named(client: Client, text: str, publisher: Pubkey | None = None) -> Pubkey:
    """Among the `publisher`'s models, or else among those that are sealed."""
    if address := _whole(text):
        return address
    found = {
        each: f"published by {model.publisher}"
        for each, model in (await client.list_models(publisher=publisher)).items()
        if (publisher or model.sealed)
        and (model.name.strip().casefold() == text.strip().casefold() or _starts(each, text))
    }
    whose = "model of yours" if publisher else "sealed model"
    return _only(found, "model", f"no {whose} has that name, or an address")


def _whole(text: str) -> Pubkey | None:
    with suppress(ValueError):
        return Pubkey.from_string(text.strip())
    return None


def _starts(address: Pubkey, text: str) -> bool:
    prefix = text.strip()
    return len(prefix) >= SHORTEST_PREFIX and str(address).startswith(prefix)


def _only(found: Mapping[Pubkey, str], kind: str, none: str) -> Pubkey:
    if not found:
        raise ValueError(f"{none} that starts so; give {SHORTEST_PREFIX} characters or more")
    if len(found) > 1:
        listed = ", ".join(f"{each} ({found[each]})" for each in sorted(found, key=str)[:_LISTED])
        more = ", ..." * (len(found) > _LISTED)
        raise ValueError(f"{len(found):,} {kind}s match, so give an address: {listed}{more}")
    return next(iter(found))
