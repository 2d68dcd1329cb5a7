"""Reads the price of SOL by day from a table, as spreadsheets and price sites save it."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import product
from typing import NamedTuple

from dateutil import parser

MAX_BYTES = 16 * 2**20

_SEPARATORS = ";\t|,"
_SAMPLE_LINES = 60
# The headings that name the day's price, the likeliest first.
_HEADINGS = (
    r"close|closing|schluss|cl[oô]ture|cierre|chiusura|fechamento",
    r"price|rate|last|preis|kurs|zuletzt|prix|cours|dernier|precio|prezzo|pre[cç]o|[uú]ltimo|koers",
)
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)\b")
_AMOUNT = re.compile(r"[^\d.,(#\-\u2212]{0,5}([\d.,]*\d(?:[eE][-+]?\d\d?)?)[^\d.,%)\-]{0,5}")
_GROUPING = re.compile(r"[\s'\u2019_]")

_NO_PRICE = re.compile(r"\W*|null|n/?a|#n/a|nan|none", re.IGNORECASE)
_YEARS = range(2019, 2100)  # SOL has had no price for longer
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)


class PriceError(ValueError):
    """The file cannot be read without guessing. The message says where, and what to do."""


class _Cell(NamedTuple):
    line: int
    text: str

    def error(self, problem: str) -> PriceError:
        return PriceError(f"line {self.line}: {self.text[:40]!r} {problem}")


_Row = Sequence[_Cell]


def read_prices(raw: bytes) -> dict[date, Decimal]:
    """Of several prices on one day, the latest counts."""
    if len(raw) > MAX_BYTES:
        raise PriceError(f"it is over {MAX_BYTES // 2**20} MB; give one price a day")
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise PriceError("it is a workbook or an archive; save the sheet as CSV")
    text = unicodedata.normalize("NFKC", raw.decode(json.detect_encoding(raw), errors="replace"))
    headings, rows, date_column = _table(text)
    price_column = _price_column(headings, rows[:_SAMPLE_LINES], date_column)
    pairs = [
        (row[date_column], row[price_column])
        for row in rows
        if price_column < len(row) and not _NO_PRICE.fullmatch(row[price_column].text)
    ]
    dates, amounts = [day for day, _ in pairs], [amount for _, amount in pairs]
    by_moment: dict[datetime, Decimal] = {}
    for cell, moment, price in zip(dates, _moments(dates), _amounts(amounts), strict=True):
        if by_moment.setdefault(moment, price) != price:
            raise cell.error("has two different prices; keep one")
    return {moment.date(): by_moment[moment] for moment in sorted(by_moment)}


def _rows(text: str, separator: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
    try:
        return [[_Cell(reader.line_num, each.strip().lstrip("'")) for each in r] for r in reader]
    except csv.Error as error:
        raise PriceError(f"line {reader.line_num} is not CSV ({error})") from None


def _date_column(row: _Row) -> int | None:
    """Of a row that also has an amount. A date that is written out goes before a number."""
    dated = [
        n for n, cell in enumerate(row) if _moment(cell.text, True) or _moment(cell.text, False)
    ]
    column = min(dated, key=lambda n: _digits(row[n]) is not None, default=None)
    return column if any(_digits(cell) for n, cell in enumerate(row) if n != column) else None


def _table(text: str) -> tuple[list[_Row], list[_Row], int]:
    """The possible headings, nearest first; the rows of figures; and their dates' column."""
    sample = "\n".join(text.splitlines()[:_SAMPLE_LINES])
    separator = max(
        _SEPARATORS, key=lambda each: sum(_date_column(r) is not None for r in _rows(sample, each))
    )
    rows = _rows(text, separator)
    found = ((n, _date_column(row)) for n, row in enumerate(rows[:_SAMPLE_LINES]))
    first, column = next(((n, at) for n, at in found if at is not None), (0, None))
    if column is None:
        raise PriceError("no row has a date and a price; save them as two columns of CSV")
    headings = [row for row in reversed(rows[:first]) if sum(bool(c.text) for c in row) > 1]
    width = max(map(len, headings), default=0)
    # Totals, notes and repeated headings have no figure where the date belongs.
    dated = [
        r for r in rows[first:] if len(r) > max(1, column) and re.search(r"\d", r[column].text)
    ]
    if wide := next((r for r in dated if width and any(c.text for c in r[width:])), None):
        raise wide[-1].error("is past the last heading; quote any price that has a comma in it")
    return headings, dated, column


def _price_column(headings: Sequence[_Row], rows: Sequence[_Row], date_column: int) -> int:
    numeric = sorted({n for row in rows for n, cell in enumerate(row) if _digits(cell)})
    numeric = [n for n in numeric if n != date_column]
    for heading, pattern in product(headings, _HEADINGS):
        names = {n: heading[n].text.lower() for n in numeric if n < len(heading)}
        named = [n for n in names if re.search(pattern, names[n]) and "time" not in names[n]]
        exact = [n for n in named if re.fullmatch(pattern, names[n].strip("* "))]
        if len(chosen := exact or [n for n in named if "adj" not in names[n]]) == 1:
            return chosen[0]
    if len(numeric) > 1:
        raise PriceError("several columns could be the price; head just one of them Price")
    return numeric[0]


def _moment(text: str, day_first: bool) -> datetime | None:
    found = None
    with suppress(ValueError, OverflowError):
        if re.fullmatch(r"\d{5}([.,]\d+)?", text):
            found = _SPREADSHEET_EPOCH + timedelta(float(text.replace(",", ".")))
        elif re.fullmatch(r"\d{10}(\d{3})*(\.0+)?", text):
            found = datetime.fromtimestamp(int(text[:10]), UTC).replace(tzinfo=None)
        elif short := _DAY_AND_MONTH.match(text):
            day, month = (short[1], short[3]) if day_first else (short[3], short[1])
            iso = f"{short[4].rjust(3, '0').rjust(4, '2')}-{month:0>2}-{day:0>2}"
            found = parser.parse(f"{date.fromisoformat(iso)} {text[short.end() :]}", ignoretz=True)
        elif len(text) <= 60:
            # With two defaults, a date that lacks its day, month or year comes out two ways.
            defaults = datetime(2001, 1, 1), datetime(2002, 3, 2)
            one, other = (parser.parse(text, default=each, ignoretz=True) for each in defaults)
            found = one if one == other else None
    return found if found and found.year in _YEARS else None


def _moments(cells: Sequence[_Cell]) -> list[datetime]:
    """All the dates of a file put the day and the month in the same order."""
    dotted = any((short := _DAY_AND_MONTH.match(cell.text)) and short[2] == "." for cell in cells)
    day_first = [_moment(cell.text, True) for cell in cells]
    month_first = [
        _moment(cell.text, False) if _DAY_AND_MONTH.match(cell.text) else moment
        for cell, moment in zip(cells, day_first, strict=True)
    ]
    if all(day_first) and all(month_first) and not dotted:
        for cell, one, other in zip(cells, day_first, month_first, strict=True):
            if one != other:
                raise cell.error("may have the day or the month first; write dates as 2026-12-31")
    best = min(day_first, month_first, key=lambda moments: moments.count(None))
    if None in best:
        raise cells[best.index(None)].error("is not a date like the others; write it as 2026-12-31")
    return [moment for moment in best if moment]


def _digits(cell: _Cell) -> str | None:
    found = _AMOUNT.fullmatch(_GROUPING.sub("", cell.text))
    return found[1] if found else None


def _amounts(cells: Sequence[_Cell]) -> list[Decimal]:
    """All the prices of a file have the same decimal mark."""

    def read(cell: _Cell, mark: str) -> Decimal | None:
        other, digits = "," if mark == "." else ".", _digits(cell) or ""
        whole = rf"\d*|[1-9]\d{{0,2}}([{other}]\d{{2,3}})*[{other}]\d{{3}}"
        if digits and re.fullmatch(rf"({whole})([{mark}]\d+)?([eE].+)?", digits):
            return Decimal(digits.replace(other, "").replace(mark, "."))
        return None

    points, commas = ([read(cell, mark) for cell in cells] for mark in ".,")
    if None not in (*points, *commas) and points != commas:
        cell = next(c for c, one, other in zip(cells, points, commas, strict=True) if one != other)
        raise cell.error("may have decimals or thousands; write prices with two or four decimals")
    best = min(points, commas, key=lambda prices: prices.count(None))
    if None in best:
        raise cells[best.index(None)].error("is not a price like the others; write it as 123.45")
    return [price for price in best if price is not None]
