import pytest

from cranker.model.actions import Book, HaltChanged, RunChanged, WalletChanged
from cranker.model.events import (
    Audited,
    Landing,
    LedgerChanged,
    RehearsalChanged,
    StatusesRead,
    Tick,
)
from cranker.model.reasons import MEANING, Reason
from cranker.model.records import Correction, Outcome
from cranker.telemetry import observer
from cranker.telemetry.narrator import LINES_PER_TOPIC
from tests.support.waiting import until
from tests.telemetry.facts import booking, run_key


def said(rig):
    return [(line["log_level"], line["event"]) for line in rig.logs if line["log_level"] != "debug"]


@pytest.mark.parametrize(
    ("fact", "line"),
    [
        (RunChanged(run_key(), None), ("info", "run_turning")),
        (RunChanged(run_key(), Reason.UNDERFUNDED), ("info", "run_skipped")),
        (RunChanged(run_key(), Reason.NOT_RUNNING), ("info", "run_ended")),
        (RunChanged(run_key(), Reason.PLANNING), None),
        (HaltChanged(Reason.TOTAL_LOSS_LIMIT), ("warning", "sending_halted")),
        (HaltChanged(Reason.STOPPING), ("info", "sending_halted")),
        (HaltChanged(None), ("info", "sending_resumed")),
        (RehearsalChanged(False, "two mismatches"), ("warning", "rehearsal_off")),
        (RehearsalChanged(True, ""), ("info", "rehearsal_on")),
        (LedgerChanged(False, "the disk is full"), ("error", "ledger_unwritable")),
        (LedgerChanged(True, ""), ("info", "ledger_writable")),
        (Book(booking(Outcome.WON)), None),
        (Book(booking(Outcome.LOST)), None),
        (Book(booking(Outcome.UNKNOWN)), ("warning", "outcome_unknown")),
        (Tick(), None),
    ],
)
def test_what_is_worth_a_line(rig, fact, line):
    rig.saw(fact)
    assert said(rig) == ([line] if line else [])


def test_a_skip_and_a_halt_say_what_they_mean(rig):
    run = run_key()
    rig.saw(RunChanged(run, Reason.WOULD_FAIL, "MathOverflow"), HaltChanged(Reason.UNPAID))
    skip, halt = rig.logs
    assert (skip["run"], skip["reason"]) == (str(run.address), "would_fail")
    assert (skip["meaning"], skip["detail"]) == (MEANING[Reason.WOULD_FAIL], "MathOverflow")
    assert (halt["reason"], halt["meaning"]) == ("unpaid", MEANING[Reason.UNPAID])


def test_a_low_wallet_is_named_when_it_falls_and_when_it_is_funded(rig):
    rig.saw(*(WalletChanged(rig.wallet, low, 5) for low in (True, False)))
    assert said(rig) == [("warning", "wallet_low"), ("info", "wallet_funded")]
    assert rig.logs[0]["wallet"] == str(rig.wallet)


def test_an_audit_speaks_only_of_what_it_found(rig):
    rig.saw(Audited(rig.wallet, 1, 100))
    assert said(rig) == []
    found = Correction(booking(Outcome.UNKNOWN), booking(Outcome.LOST, fee=5_000))
    rig.saw(Audited(rig.wallet, 2, 100, (found,), 70, -3))
    corrected, transfer, unexplained = rig.logs
    assert (corrected["now"], corrected["change_lamports"]) == ("lost", -5_000)
    assert (transfer["event"], transfer["lamports"]) == ("wallet_transfer", 70)
    assert (unexplained["event"], unexplained["lamports"]) == ("balance_unexplained", -3)


def test_a_withdrawal_is_a_warning_and_a_metric(rig):
    rig.saw(Audited(rig.wallet, 2, 100, withdrawn_lamports=9_000))
    [line] = rig.logs
    assert (line["event"], line["lamports"]) == ("wallet_withdrawal", 9_000)
    assert rig.value("cranker_withdrawn_lamports_total") == 9_000


def test_a_flapping_limit_and_a_failing_scan_do_not_flood(rig):
    for _ in range(500):
        rig.saw(HaltChanged(Reason.HOURLY_LOSS_LIMIT), HaltChanged(None))
        rig.telemetry.scan_failed("timed out")
        rig.start()
    assert len(rig.logs) == 8


async def test_ten_thousand_runs_take_a_few_lines_and_a_summary(rig, monkeypatch):
    monkeypatch.setattr(observer, "STATUS_INTERVAL_S", 0.01)

    async def next_summary():
        count = len(rig.lines("summary"))

        def passed():
            rig.now += observer.SUMMARY_INTERVAL_S * (len(rig.lines("summary")) == count)
            rig.start()
            return rig.lines("summary")[count:]

        return (await until(passed))[0]

    async with rig.serving():
        rig.saw(*(RunChanged(run_key(), Reason.BELOW_FEE) for _ in range(10_000)))
        rig.saw(RunChanged(run_key(), None))
        rig.saw(Book(booking(Outcome.WON, turns=2, fee=5_000, reward=40_000)))
        rig.saw(Book(booking(Outcome.LOST, fee=5_000)))
        rig.engine(runs={None: 1, Reason.BELOW_FEE: 10_000})
        assert len(rig.lines("run_skipped")) == LINES_PER_TOPIC
        assert len(rig.lines("run_turning")) == 1

        first = await next_summary()
        assert (first["turns_won"], first["turns_lost"]) == (2, 1)
        assert first["profit_lamports"] == 30_000
        assert first["runs_skipped"] == {"below_fee": 10_000}
        assert first["lines_left_out"] == 10_000 - LINES_PER_TOPIC

        rig.saw(RunChanged(run_key(), Reason.BELOW_FEE))
        assert len(rig.lines("run_skipped")) == LINES_PER_TOPIC + 1
        second = await next_summary()
        assert (second["turns_won"], second["profit_lamports"]) == (0, 0)


def test_a_failed_turn_is_logged_with_the_chains_error(rig):
    failed = booking(Outcome.FAILED, fee=5_000)
    landing = Landing(failed.signed, 2, False, 6016, True, error="CoreError in instruction 3")
    rig.saw(StatusesRead(2, (landing,), ()), Book(failed))
    [line] = rig.lines("turn_failed")
    assert (line["error"], line["signature"]) == (landing.error, str(failed.signed.signature))
