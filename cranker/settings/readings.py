"""Describes a parsed value with its unit, for `cranker check`.

URLs, keys, paths and addresses are never repeated, since any of them may be or hold a secret.
"""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

from cranker.model.constants import LAMPORTS_PER_SOL
from cranker.model.words import plural
from cranker.settings import values


def reading(parse: values.Parser, value: object) -> str:
    """Empty for a kind of value that may not be shown."""
    return _WORDS[parse](value) if parse in _WORDS else ""


def _plain(number: Decimal | float) -> str:
    return f"{Decimal(str(number)).normalize():,f}"


def _seconds(seconds: float) -> str:
    return plural(int(seconds) if seconds.is_integer() else seconds, "second")


def _lamports(lamports: int) -> str:
    sol = Decimal(lamports) / LAMPORTS_PER_SOL
    return f"{plural(lamports, 'lamport')} ({_plain(sol)} SOL)"


_WORDS: dict[values.Parser, Callable[[Any], str]] = {
    values.lamports: _lamports,
    values.working_lamports: _lamports,
    values.microlamports: lambda price: f"{plural(price, 'micro-lamport')} a compute unit",
    values.size_bytes: lambda size: plural(size, "byte"),
    values.days: lambda days: plural(days, "day"),
    values.seconds: _seconds,
    values.interval_seconds: _seconds,
    values.rate: lambda rate: f"{_plain(rate)} a second",
    values.switch: lambda on: "on" if on else "off",
    values.log_level: str,
    values.shard: lambda shard: f"shard {shard.index} of {shard.count}, counted from 0",
    values.host_and_port: lambda address: f"port {address[1]} on {address[0]}",
    values.addresses: lambda found: plural(len(found), "address", "addresses"),
    values.http_urls: lambda urls: plural(len(urls), "URL"),
    values.notify_urls: lambda urls: plural(len(urls), "URL"),
    values.headers: lambda headers: plural(sum(map(bool, headers)), "header"),
    values.ws_urls: lambda urls: plural(len(urls), "URL"),
}
