"""Options of the commands that read the books: a period, and the state folder."""

import os
import re
import sqlite3
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar
from zoneinfo import ZoneInfo, available_timezones

import typer

from cranker.cli.exits import BAD_SETTING, fail, folder_or_exit
from cranker.clock import unix_time
from cranker.ledger.errors import LedgerError, explain
from cranker.ledger.reports.overlap import overlapping
from cranker.ledger.storage.database import books_path, read

T = TypeVar("T")

_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LAST_MOMENT = datetime(9999, 12, 31, tzinfo=UTC).timestamp()

Since = Annotated[
    str | None,
    typer.Option(
        metavar="WHEN",
        help="A date, an ISO time (UTC unless it has an offset), or an age like 24h or 7d.",
        show_default="all time",
    ),
]
Until = Annotated[
    str | None,
    typer.Option(
        metavar="WHEN",
        help="Stop just before this. A date means its start, so 2027-01-01 ends with December.",
        show_default="now",
    ),
]
Zone = Annotated[
    str | None,
    typer.Option(
        metavar="ZONE",
        help="For days and dates: a name like Europe/Berlin, or an offset like +05:30.",
        show_default="UTC",
    ),
]
StateDirs = Annotated[
    list[Path] | None,
    typer.Option(
        "--state-dir",
        "--from",
        help="The folder that holds the ledger, or a backup; repeat it to add several up.",
        show_default="CRANKER_STATE_DIR",
    ),
]
StateDir = Annotated[
    list[Path] | None,  # so that a second one is seen, and refused
    typer.Option(help="The folder that holds the ledger.", show_default="CRANKER_STATE_DIR"),
]


class Period(NamedTuple):
    since: float | None
    until: float | None

    def __str__(self) -> str:
        if self.since is None:
            return "All time" if self.until is None else f"Before {iso(self.until)}"
        if self.until is None:
            return f"Since {iso(self.since)}"
        return f"{iso(self.since)} to {iso(self.until)}"


def zone_or_exit(name: str | None) -> tzinfo | None:
    if name is None:
        return None
    if offset := re.fullmatch(r"(?:UTC|GMT)?([-+])(0?\d|1[0-4]):?([0-5]\d)?", name.strip().upper()):
        ahead = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(ahead if offset[1] == "+" else -ahead)
    known = {each.lower(): each for each in available_timezones()}
    if (key := known.get(name.strip().lower().replace(" ", "_"))) is None:
        fail(f"--timezone {name[:40]!r} is unknown; give one like Europe/Berlin", BAD_SETTING)
    return ZoneInfo(key)


def period_or_exit(since: str | None, until: str | None, zone: tzinfo = UTC) -> Period:
    now = unix_time()

    def moment(option: str, text: str | None) -> float | None:
        try:
            return None if text is None else parse_moment(text, now, zone)
        except ValueError as error:
            fail(f"{option} {error}", BAD_SETTING)

    start, end = moment("--since", since), moment("--until", until)
    if start is not None and start > now:
        fail(f"--since {since} is in the future; it is now {iso(now)}", BAD_SETTING)
    if start is not None and end is not None and end <= start:
        fail(f"--until ({iso(end)}) is not after --since ({iso(start)})", BAD_SETTING)
    return Period(start, end)


def parse_moment(text: str, now: float, zone: tzinfo = UTC) -> float:
    """Unix seconds, from an age or an ISO year, month, date or time."""
    text = text.strip()
    if age := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?) ?([smhdw])", text.replace("H", "h")):
        return max(0.0, now - float(age[1]) * _UNIT_S[age[2]])
    is_coarse = re.fullmatch(r"2[0-9]{3}|[0-9]{4}-[0-9]{2}", text)
    try:
        moment = datetime.fromisoformat(f"{text}-01-01"[:10] if is_coarse else text.upper())
        unix_s = moment.replace(tzinfo=moment.tzinfo or zone).timestamp()
    except ValueError:
        raise ValueError(
            f"cannot read {text[:40]!r}; give a date (2026-12-01), "
            "a time (2026-12-01T09:30) or an age (90m, 24h, 7d)"
        ) from None
    return min(max(0.0, unix_s), _LAST_MOMENT)


def state_dirs_or_exit(given: list[Path] | None) -> list[Path]:
    """A folder that is named twice, by whatever path, counts once."""
    folders = [folder_or_exit(each) for each in given] if given else [folder_or_exit()]
    return list({os.path.realpath(folder): folder for folder in folders}.values())


def refuse_overlap(folders: list[Path], period: Period) -> None:
    try:
        pair = overlapping([books_path(folder) for folder in folders], *period)
    except (LedgerError, OSError):
        return  # reading the books says what is wrong with them
    if pair:
        fail(
            f"{pair[0]} and {pair[1]} hold the same transactions, which would count twice; "
            "give one of them, or a period that they do not share",
            BAD_SETTING,
        )


def state_dir_or_exit(given: list[Path] | None) -> Path:
    folder, *others = state_dirs_or_exit(given)
    if others:
        fail("this command takes one --state-dir; run it once for each", BAD_SETTING)
    if books_path(folder) == folder:
        fail(f"{folder} is a file; give the folder that holds the ledger", BAD_SETTING)
    return folder


def read_or_exit(source: Path, query: Callable[[sqlite3.Connection], T]) -> T:
    path = books_path(source)
    try:
        return read(path, query)
    except FileNotFoundError:
        fail(f"there is no ledger at {path}")
    except (LedgerError, sqlite3.Error, OSError, ValueError) as error:
        fail(str(explain(error, path)))


def iso(unix_s: float) -> str:
    return datetime.fromtimestamp(unix_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
