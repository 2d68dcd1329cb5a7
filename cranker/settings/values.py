"""Parsers for the settings' values. An error says what is wrong, and never quotes the text.

Any variable may have had a secret pasted into it, so the rule holds for all of them.
"""

import os
import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import ByteSize, SecretStr
from solders.pubkey import Pubkey

from cranker.chain.files import REPLACED
from cranker.model.constants import LAMPORTS_PER_SOL
from cranker.model.policy import Shard

MAX_ENDPOINTS = 8
MAX_WHOLE = 10**18

Parser = Callable[[Any], object]  # takes the text

_QUANTITY = re.compile(r"\+?([0-9]+(?:_[0-9]+)*(?:\.[0-9]*)?|\.[0-9]+)\s*([a-z/-]*)")
_HOST = re.compile(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[0-9a-f:.]+(%\w+)?", re.IGNORECASE)
_QUOTED = re.compile(r"""(?:"([^"]*)"|'([^']*)'|\u201c(.*)\u201d|\u2018(.*)\u2019)\s*(?:#.*)?""")
_HEADER = re.compile(r"([\w-]{1,64})\s*:\s*([!-~][ -~]{0,4095})", re.ASCII)
_BYTE_UNITS = {unit: int(size) for unit, size in ByteSize.byte_sizes.items() if "bit" not in unit}
# Kubernetes writes 512Mi for 512 MiB.
_SIZE_UNITS = _BYTE_UNITS | {unit.removesuffix("b"): size for unit, size in _BYTE_UNITS.items()}
_SECONDS_UNITS = {"": 1, "s": 1, "sec": 1, "seconds": 1, "m": 60, "min": 60, "h": 3600}
_SWITCHES = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)
_LEVELS = ("debug", "info", "warning", "error")


def unquoted(value: str) -> str:
    """Docker's and systemd's environment files pass quotes and trailing comments through."""
    value = value.strip()
    if quoted := _QUOTED.fullmatch(value):
        return next(part for part in quoted.groups() if part is not None).strip()
    return re.split(r"(?:^|\s)#", value, maxsplit=1)[0].strip()


def _quantity(text: str, units: dict[str, int]) -> tuple[Decimal, str]:
    """The number, in the smallest unit, and the unit that it was written with."""
    if re.match(r"-[0-9.]", text):
        raise ValueError("is negative")
    if re.match(r"[0-9.]+[,'\s][0-9]", text):
        raise ValueError("has a comma or space in its number, which could be read two ways")
    match = _QUANTITY.fullmatch(text.lower()) if len(text) <= 40 else None
    if not match:
        raise ValueError("is not a plain number")
    if match[2] not in units:
        raise ValueError("has an unknown unit")
    amount = Decimal(match[1]) * units[match[2]]
    if amount > MAX_WHOLE:
        raise ValueError("is too large")
    return amount, match[2]


def lamports(text: str) -> int:
    amount, unit = _quantity(text, {"": 1, "lamport": 1, "lamports": 1, "sol": LAMPORTS_PER_SOL})
    if "." in text and unit != "sol":
        raise ValueError("has a decimal point but is not marked as SOL")
    if amount != int(amount):
        raise ValueError("is not a whole number of lamports")
    return int(amount)


def working_lamports(text: str) -> int:
    if (amount := lamports(text)) < LAMPORTS_PER_SOL // 100:
        raise ValueError("is below 0.01 SOL, which is too little to work with")
    return amount


def microlamports(text: str) -> int:
    amount, _ = _quantity(text, {"": 1, "microlamports": 1, "micro-lamports": 1})
    if "." in text:
        raise ValueError("is not a whole number")
    return int(amount)


def calls_an_hour(text: str) -> int:
    if (calls := int(_quantity(text, {"": 1, "calls": 1})[0])) < 1_000:
        raise ValueError("is below 1,000 calls, which are too few to start a run with")
    return calls


def days(text: str) -> int:
    amount = _quantity(text, {"": 1, "d": 1, "day": 1, "days": 1})[0]
    if amount < 1 or amount != int(amount):
        raise ValueError("is not a whole number of days, from 1 up")
    return int(amount)


def size_bytes(text: str) -> int:
    amount, unit = _quantity(text, _SIZE_UNITS)
    if not unit and 0 < amount < 10**6:
        raise ValueError("has no unit, and is too small to be meant as bytes")
    return int(amount)


def seconds(text: str) -> float:
    return float(_quantity(text, _SECONDS_UNITS)[0])


def interval_seconds(text: str) -> float:
    if (interval_s := seconds(text)) < 0.1:
        raise ValueError("is shorter than 0.1 seconds")
    return interval_s


def rate(text: str) -> float:
    if (per_second := float(_quantity(text, {"": 1, "/s": 1})[0])) < 0.1:
        raise ValueError("is below 0.1 a second")
    return per_second


def switch(text: str) -> bool:
    if text.lower() not in _SWITCHES:
        raise ValueError("is neither on nor off")
    return _SWITCHES[text.lower()]


def log_level(text: str) -> str:
    level = "warning" if text.lower() == "warn" else text.lower()
    if level not in _LEVELS:
        raise ValueError("is not a level")
    return level


def shard(text: str) -> Shard:
    match = re.fullmatch(r"([0-9]{1,6})\s*/\s*([0-9]{1,6})", text)
    if not match:
        raise ValueError("is not of the form i/n")
    if int(match[1]) >= int(match[2]):
        raise ValueError("has an index that is not below the count")
    return Shard(int(match[1]), int(match[2]))


def address(text: str) -> Pubkey:
    try:
        return Pubkey.from_string(text)
    except ValueError:
        if len(text) in range(86, 89) or re.match(r"\[\s*\d+\s*,", text):
            raise ValueError("looks like a private key, not an address") from None
        raise ValueError("is not an address") from None


def addresses(text: str) -> frozenset[Pubkey]:
    found = set()
    for place, entry in enumerate(_entries(text), start=1):
        try:
            found.add(address(entry))
        except ValueError as error:
            raise ValueError(f"has an entry, number {place}, that {error}") from None
    return frozenset(found)


def _entries(text: str) -> list[str]:
    entries = [each for piece in re.split(r"[,\s]+", text) if (each := piece.strip("\"'"))]
    if not entries:
        raise ValueError("is a list of nothing")
    return entries


def path(text: str) -> Path:
    if not text.isprintable() or REPLACED in text:
        raise ValueError("is not a path")
    try:
        return Path(os.path.expandvars(text)).expanduser()
    except RuntimeError:
        raise ValueError("starts with a home folder that is not known") from None


def host_and_port(text: str) -> tuple[str, int]:
    """No host at all means every interface, as it does for Prometheus."""
    match = re.fullmatch(r"(?:http://)?(?:\[(.+)\]|([^:]*)):([0-9]{1,5})/?", text)
    if not match or not _HOST.fullmatch(host := match[1] or match[2] or "0.0.0.0"):
        raise ValueError("is not of the form host:port")
    if int(match[3]) > 65535:
        raise ValueError("has a port above 65535")
    return host, int(match[3])


def _url(text: str, schemes: tuple[str, str]) -> SecretStr:
    try:
        parts = urlsplit(text)
        host, port = parts.hostname, parts.port
    except ValueError:
        raise ValueError("has a bad host or port") from None
    if parts.scheme not in schemes:
        raise ValueError(f"does not start with {schemes[0]}: or {schemes[1]}:")
    if not host or not _HOST.fullmatch(host) or port == 0:
        raise ValueError("has a bad host or port")
    if not text.isprintable() or re.search(r"[\s<>{}\"#]", text):
        raise ValueError("has a placeholder, or a character that must be percent-encoded")
    return SecretStr(parts.scheme + text[len(parts.scheme) :])


def _urls(text: str, schemes: tuple[str, str]) -> tuple[SecretStr, ...]:
    entries = _entries(text)
    if len(entries) > MAX_ENDPOINTS:
        raise ValueError(f"has more than {MAX_ENDPOINTS} URLs")
    urls = []
    for place, entry in enumerate(entries, start=1):
        try:
            urls.append(_url(entry, schemes))
        except ValueError as error:
            subject = "" if len(entries) == 1 else f"has a URL, number {place}, that "
            raise ValueError(f"{subject}{error}") from None
    return tuple(urls)


def http_url(text: str) -> SecretStr:
    return _url(text, ("http", "https"))


def http_urls(text: str) -> tuple[SecretStr, ...]:
    urls = _urls(text, ("http", "https"))
    if len(set(urls)) < len(urls):
        raise ValueError("lists a URL twice")
    return urls


def ws_urls(text: str) -> tuple[SecretStr, ...]:
    return _urls(text, ("ws", "wss"))


def notify_urls(text: str) -> tuple[SecretStr, ...]:
    """A comma may be part of one, as between a mail's addressees."""
    scheme = r"[A-Za-z][\w+]{0,31}://"
    entries = re.split(rf"[,\s](?=[\"']?{scheme})", text)
    urls = list(dict.fromkeys(url for each in entries if (url := each.strip(" \t\r\n\"',"))))
    if len(urls) > MAX_ENDPOINTS:
        raise ValueError(f"has more than {MAX_ENDPOINTS} URLs")
    if not urls or not all(re.match(scheme, url) and url.isprintable() for url in urls):
        raise ValueError("has something that is not a URL")
    return tuple(map(SecretStr, urls))


def header_secret(text: str) -> SecretStr:
    if not re.fullmatch(r"[!-~]{1,512}", text):
        raise ValueError("has a space or a character that no header can carry")
    return SecretStr(text)


def headers(text: str) -> tuple[SecretStr, ...]:
    """One `Name: value` for each endpoint, or nothing for one that needs none."""
    entries = [entry.strip().strip("\"'") for entry in text.rstrip(", ").split(",")]
    for place, entry in enumerate(entries, start=1):
        if entry and not _HEADER.fullmatch(entry):
            raise ValueError(f"has an entry, number {place}, that is not of the form Name: value")
    return tuple(map(SecretStr, entries))
