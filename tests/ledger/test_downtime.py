import pytest

from cranker.ledger.journal.downtime import Boot
from cranker.model.records import Backoff, Outcome
from tests.ledger.samples import BOOT, DAY, HOUR, NOON, RUN, Clock, booked, enter, open_ledger


@pytest.mark.parametrize("jump_s", [0, 3_700, -3_700, 400 * DAY, -400 * DAY])
@pytest.mark.parametrize(
    ("boot", "stopped_s", "age_s"),
    [
        (BOOT.name, 35, 35),
        (BOOT.name, HOUR - 5, HOUR - 5),
        (BOOT.name, HOUR + 5, HOUR + 5),
        ("second", DAY, 0),
        (None, 35, 0),
    ],
)
async def test_losses_and_back_offs_age_only_by_time_that_surely_passed(
    tmp_path, jump_s, boot, stopped_s, age_s
):
    async with open_ledger(tmp_path) as ledger:
        await enter(ledger, booked(1, Outcome.LOST))
        ledger.remember(Backoff(*RUN, strikes=1, struck_at=NOON, until=NOON + 60))
    now = NOON + stopped_s + jump_s
    for _ in range(2):
        later = Boot(boot, BOOT.began_at + jump_s)
        async with open_ledger(tmp_path, Clock(now), boot=later) as ledger:
            recovered = ledger.recovered
        assert recovered.own.last_hour == (((now - age_s, -5_000),) if age_s < HOUR else ())
        assert recovered.backoffs[0].until == now - age_s + 60
