"""The engine's small decisions, by tables."""

from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from solders.hash import Hash
from solders.pubkey import Pubkey
from solders.transaction import Transaction

from cranker.curta import ProgramError, RunState
from cranker.engine.lines.outcomes import classify
from cranker.engine.prices.ranks import rung_microlamports
from cranker.engine.runs.history import Circumstances
from cranker.engine.runs.plan import Plan
from cranker.model.actions import Doubt, Draft
from cranker.model.constants import MAX_COMPUTE_UNITS, MAX_LOADED_BYTES
from cranker.model.events import PlanEnd, Planned
from cranker.model.fees import priority_fee_lamports
from cranker.model.packing import MAX_PACK_TURNS, packs_from, shape_for
from cranker.model.policy import Policy, Selection, Shard
from cranker.model.reasons import MEANING, Reason
from cranker.model.records import Footprint, Outcome, PlannedTurn, RunKey
from cranker.sending.messages import order_message
from tests.engine.makers import FOOTPRINT, address, head, order

STALE, WEIGHTS = ProgramError.STALE_TURN, ProgramError.INVALID_WEIGHTS
MODEL = Selection(models=frozenset({address("model")}))
OPENER = Selection(openers=frozenset({address("opener")}))
STRANGER = Selection(openers=frozenset({address("stranger")}))
quick = settings(max_examples=100)


@pytest.mark.parametrize(
    ("policy", "fields", "reason"),
    [
        ({}, {}, None),
        ({}, {"state": RunState.COMPLETE}, Reason.NOT_RUNNING),
        ({}, {"state": RunState.CANCELLED}, Reason.NOT_RUNNING),
        ({}, {"state": RunState.STARVED}, Reason.UNDERFUNDED),
        ({}, {"budget_remaining": 19_999}, Reason.UNDERFUNDED),
        ({}, {"budget_remaining": 20_000}, None),
        ({}, {"turn_reward": 5_999}, Reason.BELOW_FEE),
        ({}, {"turn_reward": 6_000}, None),
        ({"allow": MODEL}, {}, None),
        ({"allow": STRANGER}, {}, Reason.DENIED),
        ({"allow": MODEL, "deny": OPENER}, {}, Reason.DENIED),
        ({"sponsor": OPENER, "allow": STRANGER}, {"turn_reward": 1}, None),
        ({"sponsor": OPENER, "deny": MODEL}, {}, Reason.DENIED),
    ],
)
def test_a_head_alone_can_rule_a_run_out(policy, fields, reason):
    assert Policy(**policy).refusal(address("run"), head(**fields), 5_000) is reason


def test_every_reason_is_explained():
    assert set(MEANING) == set(Reason)


def test_shards_split_runs_evenly_and_never_share_one():
    owners = [
        tuple(index for index in range(3) if Shard(index, 3).holds(address(f"run {n}")))
        for n in range(900)
    ]
    assert Counter(owners).keys() == {(0,), (1,), (2,)}
    assert min(Counter(owners).values()) > 250


def test_the_shard_hash_never_changes():
    # SHA-256 of 32 zero bytes begins 66 68 7a ad f8 62 bd 77.
    assert Shard(0x77BD62F8AD7A6866 % 1_000, 1_000).holds(Pubkey.default())


@pytest.mark.parametrize(
    ("code", "seen", "early_codes", "outcome"),
    [
        (STALE, Circumstances(10, 11), (), Outcome.LOST),
        (STALE, Circumstances(12, 14), (), Outcome.LOST),
        (STALE, Circumstances(8, 9), (), Outcome.EARLY),
        (WEIGHTS, Circumstances(8, 9), (), Outcome.EARLY),
        (STALE, Circumstances(8, 10), (), Outcome.EARLY),
        (WEIGHTS, Circumstances(8, 10), (), Outcome.FAILED),
        (WEIGHTS, Circumstances(8, 10), (WEIGHTS,), Outcome.EARLY),
        (WEIGHTS, Circumstances(10, 10), (WEIGHTS,), Outcome.FAILED),
        (None, Circumstances(8, 10), (), Outcome.EARLY),
        (None, Circumstances(10, 10), (), Outcome.FAILED),
        (STALE, Circumstances(10, 11, our_win_slot=50), (), Outcome.DUPLICATE),
        (STALE, Circumstances(8, 12, our_win_slot=51), (), Outcome.EARLY),
        (ProgramError.INVALID_STATE, Circumstances(9, 9, stopped=True), (), Outcome.FAILED),
        (ProgramError.INVALID_STATE, Circumstances(10, 11, stopped=True), (), Outcome.LOST),
        (STALE, Circumstances(), (), Outcome.LOST),
        (WEIGHTS, Circumstances(), (), Outcome.FAILED),
        (STALE, Circumstances(8), (), Outcome.EARLY),
        (STALE, Circumstances(8, contested=True), (), Outcome.LOST),
        (STALE, Circumstances(10), (), Outcome.LOST),
        (WEIGHTS, Circumstances(8), (), Outcome.FAILED),
        (WEIGHTS, Circumstances(8), (WEIGHTS,), Outcome.EARLY),
        (WEIGHTS, Circumstances(10), (WEIGHTS,), Outcome.EARLY),  # the read was of a dead fork
        (STALE, Circumstances(10), (STALE,), Outcome.LOST),
    ],
)
def test_who_took_turn_ten_and_when_names_its_failure(code, seen, early_codes, outcome):
    assert classify(10, 50, code, seen, frozenset(early_codes)) is outcome


@quick
@given(st.integers(1_000, MAX_COMPUTE_UNITS), st.integers(1_400, 17_800), st.integers(0, 20_000))
def test_each_rung_lowers_the_rank(limit, overhead, foot):
    rung = rung_microlamports(limit)
    ranks = [
        (priority_fee_lamports(foot + rung * n, limit) + 2_500) * 10**6 // (limit + overhead + 1)
        for n in range(30)
    ]
    assert all(lower < higher for lower, higher in pairwise(ranks))


@quick
@given(
    st.lists(
        st.tuples(
            st.integers(1_000, MAX_COMPUTE_UNITS - 600) | st.integers(1_000, 50_000),
            st.lists(st.integers(1, 63), min_size=1, max_size=2),
        ),
        min_size=1,
        max_size=40,
    ),
    st.sampled_from([4_096, 10_485_760]),
)
def test_packs_keep_every_turn_and_fit_their_limits(planned, section_bytes):
    turns = {n: PlannedTurn(n, tuple(s), units, b"") for n, (units, s) in enumerate(planned)}
    sections = tuple(address(f"section {n}") for n in range(64))
    footprint = Footprint(sections, (section_bytes,) * 64, 300_000)
    packs = list(packs_from(turns, 0, MAX_PACK_TURNS, footprint, 624_832))
    shape = shape_for(packs, footprint, 624_832)
    assert [turn for pack in packs for turn in pack] == list(turns.values())
    assert shape.compute_limit <= MAX_COMPUTE_UNITS
    for pack in packs:
        used = {0, *(section for turn in pack for section in turn.sections)}
        loaded = len(used) * (section_bytes + 64) + 300_000 + 624_832 + 4_096 + 128 + 8 * 64
        assert loaded <= shape.loaded_bytes <= MAX_LOADED_BYTES
        assert sum(turn.compute_units for turn in pack) + 600 <= shape.compute_limit
        weights = tuple(tuple(sections[s] for s in (0, *turn.sections)) for turn in pack)
        transfers = ((address("wallet"), 1),)
        fused = order(
            turn_count=len(pack), fuse=address("fuse"), transfers=transfers, tip_lamports=1
        )
        draft = Draft(fused, shape, weights)
        message = order_message(address("program"), draft, Hash.default(), address("tip"))
        assert len(bytes(Transaction.new_unsigned(message))) <= 1_232


@pytest.mark.parametrize(
    ("end", "fields", "doubt"),
    [
        (None, {"turns": 1, "core": b"1"}, None),
        (None, {"turns": 1, "core": b"x"}, Doubt.MISMATCH),
        (None, {"turns": 1, "core": b"1", "budget_deposited": 1}, None),
        (PlanEnd.BUDGET, {"turns": 1, "core": b"1", "budget_deposited": 1}, Doubt.MOVED),
        (PlanEnd.FAILS, {"turns": 2}, None),
        (PlanEnd.FAILS, {"turns": 3}, Doubt.MISMATCH),
    ],
)
def test_a_head_checks_the_plan(end, fields, doubt):
    plan, run = Plan(), RunKey(address("run"), 1)
    plan.request(run, head(), 1, 100)
    turns = tuple(PlannedTurn(n, (1,), 1_000, b"%d" % n) for n in range(2))
    plan.extend(Planned(run, 0, FOOTPRINT, turns, True, end, 2))
    assert plan.doubt(head(**fields)) is doubt


def test_a_plan_made_on_a_dead_fork_is_given_up():
    plan, run = Plan(), RunKey(address("run"), 1)
    plan.extend(Planned(run, 0, FOOTPRINT, (PlannedTurn(5, (1,), 1_000, b""),), True))
    assert [plan.stranded(head(turns=5)) for _ in range(4)] == [False] * 4
    assert [plan.stranded(head(turns=3)) for _ in range(4)] == [False, False, False, True]


def test_an_answer_to_an_earlier_generation_is_ignored():
    plan = Plan()
    plan.restart(Doubt.UPGRADE)
    stale = (PlannedTurn(0, (1,), 1_000, b""),)
    plan.extend(Planned(RunKey(address("run"), 1), 0, FOOTPRINT, stale, True))
    assert plan.turns == {}
