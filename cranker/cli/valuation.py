"""Values amounts in the operator's currency, from their price file."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path

import typer

from cranker.cli.exits import BAD_SETTING, fail
from cranker.ledger.reports.prices import MAX_BYTES, PriceError, read_prices
from cranker.model.constants import LAMPORTS_PER_SOL
from cranker.model.words import plural


class Valuation:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._missing: set[date] = set()
        try:
            with file.open("rb") as source:
                self._prices = read_prices(source.read(MAX_BYTES + 1))
        except OSError as error:
            fail(f"cannot read {file}: {error.strerror}", BAD_SETTING)
        except PriceError as error:
            fail(f"cannot read the prices in {file}: {error}", BAD_SETTING)

    def cells(self, day: date, amounts: Sequence[int]) -> list[str]:
        """The day's price and each amount's value, unrounded: a turn is worth far below a cent."""
        if (price := self._prices.get(day)) is None:
            self._missing.add(day)
            return [""] * (1 + len(amounts))
        values = (price * lamports / LAMPORTS_PER_SOL for lamports in amounts)
        return [f"{each.normalize():f}" for each in (price, *values)]

    def warn_of_missing_days(self) -> None:
        if missing := self._missing:
            typer.echo(
                f"No price: {self._file} lacks {plural(len(missing), 'day')}, the first of them "
                f"{min(missing)}, so those values are empty.",
                err=True,
            )
