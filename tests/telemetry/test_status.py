from dataclasses import replace
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry
from solders.pubkey import Pubkey

from cranker.model.actions import Book, RunChanged, WindowClosed
from cranker.model.events import HeadsRead, Winner, WinnersSampled
from cranker.model.reasons import Reason
from cranker.model.records import Outcome, Route, RunKey
from cranker.model.snapshot import Snapshot, WalletView
from cranker.model.status import ClientStatus, Profit, RivalStatus
from cranker.telemetry.clients import MOST_CLIENTS, Clients
from cranker.telemetry.health import Health
from cranker.telemetry.rivalry import Rivalry
from cranker.telemetry.verdict import verdict, with_withdrawal, withdrawal_in_words
from tests.ledger.samples import address

RUN, BIG, SMALL = RunKey(address(1), 0), address(2), address(3)
CALM = Snapshot({None: 2}, None, {}, 0, 0, 1, 1, 0, None, 0.4, 0.0, 1, 0, None)


def read(turns):
    head = SimpleNamespace(turns=turns, opened_slot=0, turn_reward=20_000)
    return HeadsRead(turns, {RUN.address: head})


def booked(outcome, first_turn, count):
    order = SimpleNamespace(
        run=RUN, first_turn=first_turn, turn_count=count, end_turn=first_turn + count
    )
    signed = SimpleNamespace(order=order)
    return Book(SimpleNamespace(signed=signed, outcome=outcome, fee_lamports=6_000))


def watched(*facts):
    rivalry = Rivalry(0)
    for now, fact in enumerate((RunChanged(RUN, None), read(100), *facts)):
        rivalry.saw(fact, now)
    return rivalry


def test_what_rivals_took_is_shared_out_by_the_sample_and_forgotten_in_an_hour():
    winners = Winner(BIG, 150, 3, 2_000, tipped=True), Winner(SMALL, 150, 1, 500)
    rivalry = watched(
        read(200),
        booked(Outcome.WON, 100, 20),
        booked(Outcome.LOST, 120, 1),
        WinnersSampled(RUN, winners),
    )
    assert rivalry.rivals(60) == [
        RivalStatus(str(BIG), 60, 0.6, 2_000, "bundle", 1_200_000, 4_500),
        RivalStatus(str(SMALL), 20, 0.2, 500, None, 400_000, 1_500),
    ]
    assert rivalry.rivals(3_800) == []


def test_turns_taken_during_a_rest_go_only_to_those_sampled_near_them():
    rivalry = watched(WinnersSampled(RUN, (Winner(BIG, 100, 1, 2_000),)), read(150))
    rivalry.saw(RunChanged(RUN, Reason.OUTBID), 4)
    rivalry.saw(read(3_350), 600)
    rivalry.saw(WinnersSampled(RUN, (Winner(SMALL, 3_350, 1, 500),)), 601)
    assert [(rival.address, rival.turns) for rival in rivalry.rivals(610)] == [
        (None, 3_000),
        (str(BIG), 150),
        (str(SMALL), 100),
    ]


def test_a_rival_keeps_its_turns_and_price_when_its_samples_are_crowded_out():
    rivalry = watched(WinnersSampled(RUN, (Winner(BIG, 100, 1, 2_000),)), read(150))
    rivalry.saw(read(150), 10)
    rivalry.saw(WinnersSampled(RUN, (Winner(SMALL, 900, 1, 500),) * 100), 300)
    assert rivalry.rivals(310) == [RivalStatus(str(BIG), 50, 1.0, 2_000, None, 1_000_000, 0)]


def test_the_period_begins_at_the_start_until_an_hour_has_passed():
    assert [Rivalry(1_000).since(now) for now in (1_060, 9_000)] == [1_000, 5_400]


def test_our_own_turns_are_no_rivals_even_when_booked_late():
    rivalry = watched(read(110))
    assert rivalry.rivals(3) == []
    assert [(rival.address, rival.turns) for rival in rivalry.rivals(30)] == [(None, 10)]
    rivalry.saw(booked(Outcome.WON, 100, 10), 31)
    assert rivalry.rivals(32) == []


def test_turns_taken_while_we_did_not_want_the_run_do_not_count():
    pause = RunChanged(RUN, Reason.PAUSED), read(150), RunChanged(RUN, None)
    assert [rival.turns for rival in watched(*pause, read(160), read(165)).rivals(60)] == [5]


@pytest.mark.parametrize(
    ("changes", "profit", "ok", "words"),
    [
        ({}, 5, True, "turning 2 runs"),
        ({"runs": {None: 1, Reason.OUTBID: 3}}, 5, True, "turning 1 run"),
        ({"runs": {Reason.BELOW_FEE: 9}}, -20_000, True, "idle"),
        (
            {"runs": {Reason.OTHER_SHARD: 9}},
            0,
            True,
            "9 runs left to other shards by CRANKER_SHARD",
        ),
        ({"runs": {Reason.DENIED: 1, Reason.BELOW_FEE: 1}}, 0, True, "1 run excluded by the allow"),
        ({"runs": {Reason.OUTBID: 3}}, 0, False, "CRANKER_MAX_PRICE"),
        ({"halt": Reason.HOURLY_LOSS_LIMIT}, 0, False, "cranker reload"),
        ({"runs": {Reason.OUTBID: 1, Reason.TOTAL_LOSS_LIMIT: 1}}, 0, False, "CRANKER_MAX_LOSS"),
        ({"wallets": {BIG: WalletView(0, low=True)}}, 5, False, f"{BIG} cannot pay"),
        ({"wallets": {BIG: WalletView(0, low=True)}}, 5, False, "Send it 0.1 SOL"),
        ({"halt": Reason.WALLET_LOW}, 0, False, "Send one 0.1 SOL"),
        ({"runs": {Reason.WALLET_LOW: 1}}, 0, False, "Send one 0.1 SOL"),
        ({"halt": Reason.UNSETTLED}, 0, False, "free it as they end"),
        ({"runs": {Reason.UNSETTLED: 1}}, 0, True, "waiting for earlier transactions"),
        ({"runs": {Reason.UNSETTLED: 1, Reason.QUEUED: 1}}, 0, True, "waiting for earlier"),
        ({}, -1_000_000, False, "Losing money"),
    ],
)
def test_the_first_line_says_what_to_do(changes, profit, ok, words):
    said = verdict(replace(CALM, **changes), [], [], Profit(profit, profit), dry_run=False)
    assert said[0] is ok and words in said[1]


@pytest.mark.parametrize(
    ("unfit", "advice"),
    [
        ([BIG], f"Send {SMALL} 0.1 SOL."),
        ([Pubkey.new_unique()], f"Send {BIG} 0.1 SOL."),  # a fuse
        ([BIG, SMALL], "use a new key."),
    ],
)
def test_money_is_asked_for_only_where_it_could_be_spent(unfit, advice):
    wallets = dict.fromkeys((BIG, SMALL), WalletView(0, low=True))
    halted = replace(CALM, halt=Reason.WALLET_LOW, wallets=wallets)
    faults = dict.fromkeys(unfit, "is owned by a program")
    assert verdict(halted, [], [], Profit(0, 0), dry_run=False, unfit=faults)[1].endswith(advice)
    assert "SOL" not in " ".join(Health().why_unready(0, halted, []))


def test_a_withdrawal_comes_first_and_buries_no_other_fault():
    assert with_withdrawal(True, "Well.", withdrawal_in_words({})) == (True, "Well.")
    words = withdrawal_in_words({BIG: 500_005_000}, [SMALL])
    assert words == f"Money was withdrawn: 500,005,000 lamports left {BIG} for {SMALL}."
    assert with_withdrawal(True, "Well.", words) == (False, words)
    assert with_withdrawal(False, "Paused.", words)[1] == "Money was withdrawn (see below). Paused."


def window(client, forecast, landed):
    return WindowClosed(0, "", client, Route.DIRECT, 0, forecast, landed, 0, landed * 1_000)


def test_the_client_that_falls_furthest_short_of_the_others_costs_most():
    registry = CollectorRegistry()
    clients = Clients(registry)
    for each in [window("Good", 50, 50)] * 6 + [window("Poor", 20, 15)] * 3 + [window("Nil", 9, 0)]:
        clients.closed(each, 0)
    assert clients.last_hour(60) == [
        ClientStatus("Poor", 3, 60, 45, 300_000 * 60 // 309 - 45_000),
        ClientStatus("Nil", 1, 9, 0, 345_000 * 9 // 360),
        ClientStatus("Good", 6, 300, 300, 0),
    ]
    assert clients.last_hour(3_601) == []
    assert registry.get_sample_value("cranker_forecast_turns_total", {"client": "Poor"}) == 60
    assert registry.get_sample_value("cranker_landed_turns_total", {"client": "Poor"}) == 45

    for number in range(100):
        clients.closed(window(f"Mine{number}", 1, 1), 4_000)
    assert len(clients.last_hour(4_000)) <= MOST_CLIENTS
    assert sum(each.windows for each in clients.last_hour(4_000)) == 100


def test_a_first_audit_that_waits_for_history_is_no_cause_for_a_check():
    unready = ["no wallet's balance is known yet"]
    said = verdict(CALM, unready, [], None, dry_run=False, catching_up=True)
    assert said == (False, "Not ready: the books are catching up from the chain.")
