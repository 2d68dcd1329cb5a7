import json

import pytest
from typer import Typer
from typer.testing import CliRunner

from cranker.cli.report import report
from cranker.ledger.reports.totals import Groups, Totals
from cranker.ledger.retention.rollup import Retention
from cranker.model.records import Outcome, RunKey
from tests.ledger.samples import HOUR, NOON, RUN, anchor, booked, enter, open_ledger, roll_up


def printed(folder, *options):
    app = Typer()
    app.command()(report)
    return CliRunner().invoke(app, ["--state-dir", str(folder), *options]).stdout


def test_lines_of_one_label_are_added_up_and_one_that_only_begins_alike_is_not():
    groups = Groups(["b@1\t[1]", "b@12\t[5]", "a\t[0,2]", f"b@1\t[{2**70},3]", "b@1\t[1]"])
    assert list(groups.rows()) == [
        ("a", Totals(turns_lost=2)),
        ("b@1", Totals(turns_won=2**70 + 2, turns_lost=3)),
        ("b@12", Totals(turns_won=5)),
    ]
    assert dict(groups) == dict(groups.rows())
    assert "b" not in groups and "c" not in groups and not Groups()


def test_every_outcome_has_its_figure():
    totals = Totals(*range(1, len(Outcome) + 1))
    assert totals.turns == {outcome: n for n, outcome in enumerate(Outcome, 1)}


@pytest.mark.parametrize("runs", [0, 3])
async def test_a_run_is_one_row_over_many_hours_and_the_columns_line_up(tmp_path, runs):
    """The two last runs are far wider than the total, in which they nearly cancel."""
    rich, poor = (RunKey(RUN.address, slot) for slot in (7, 123_456))
    async with open_ledger(tmp_path) as ledger:
        if runs:
            await enter(ledger, *(booked(n, at=NOON - 3 * n * HOUR) for n in range(4)))
            await enter(ledger, booked(5, run=rich, reward_lamports=10**16))
            await enter(ledger, booked(6, Outcome.LOST, run=poor, fee_lamports=10**16))
            await anchor(ledger, 200)
            await roll_up(ledger, Retention(bookings=0))
    groups = json.loads(printed(tmp_path, "--by", "run", "--json"))["groups"]
    assert [each["turns_won"] for each in groups] == [4, 0, 1][:runs]
    heading, *rows, total = printed(tmp_path, "--by", "run").splitlines()
    dates_at = heading.index("First")
    assert len(rows) == runs and len(total) == len(heading[:dates_at].rstrip())
    for row, group in zip(rows, groups, strict=True):
        assert row.index(group["first_utc"]) == dates_at
