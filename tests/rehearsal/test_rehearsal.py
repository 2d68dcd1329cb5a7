import asyncio
from dataclasses import replace

import pytest
from msgspec import structs
from solders.account import Account
from solders.keypair import Keypair
from solders.litesvm import LiteSVM
from solders.pubkey import Pubkey

from cranker.chain import retries
from cranker.chain.errors import Behind, RateLimited, Unavailable
from cranker.curta.runtime import newer_features
from cranker.localnet.standin.linker import murmur3
from cranker.localnet.standin.models import standin_model
from cranker.localnet.standin.program import PROGRAM_DATA_ADDRESS, PROGRAM_ID
from cranker.localnet.standin.runs import turn_cost
from cranker.model.actions import Doubt
from cranker.model.events import PlanEnd
from cranker.rehearsal.compare import CannotCompare, compare_next_turn
from cranker.rehearsal.node import downloads
from cranker.rehearsal.svm import stage
from tests.rehearsal.chain import MIB

QUICK = standin_model("quick")
WIDE = replace(standin_model("sections63"), name="wide", turn_units=50_000)


@pytest.mark.parametrize(
    "model",
    [QUICK, standin_model("quick-rule1"), standin_model("stories260K"), WIDE],
    ids=lambda model: model.name,
)
async def test_a_whole_run_is_planned_for_one_simulation(chain, start, model):
    asker, run = start(), chain.open(model, max_tokens=3)
    end = await asker.follow(run, lead=10)
    assert (end.end, end.end_turn) == (PlanEnd.COMPLETE, 3 * model.turns_per_token)
    indexes = [turn.index for answer in asker.answers(run) for turn in answer.turns]
    assert indexes == list(range(end.end_turn))
    assert all(answer.rehearsed for answer in asker.answers(run))
    assert end.footprint.sections == model.sections
    assert end.footprint.section_bytes == tuple(2048 + size for size in model.section_bytes)
    assert end.footprint.program_bytes == len(chain.svm.get_account(PROGRAM_DATA_ADDRESS).data)

    await asker.follow(chain.open(model, max_tokens=1), 3)
    assert chain.calls["simulate"] == 1


@pytest.mark.parametrize(
    ("owner", "data", "rehearsed"),
    [
        ("Feature111111111111111111111111111111111111", b"\1" + bytes(8), True),
        ("Feature111111111111111111111111111111111111", bytes(9), False),
        ("11111111111111111111111111111111", b"\1" + bytes(8), False),
    ],
)
async def test_a_program_that_needs_a_new_feature_is_rehearsed_where_that_is_active(
    chain, start, owner, data, rehearsed
):
    [sha512] = [feature for feature in newer_features() if str(feature).startswith("s512")]
    (runtime_features := LiteSVM.mainnet_feature_set()).activate(sha512, 0)
    old, new = (murmur3(name).to_bytes(4, "little") for name in (b"sol_sha256", b"sol_sha512"))
    chain.svm = chain.svm.with_feature_set(runtime_features).with_builtins()
    deployed = chain.svm.get_account(PROGRAM_DATA_ADDRESS)
    chain.place(
        {
            PROGRAM_DATA_ADDRESS: Account(10**10, deployed.data.replace(old, new), deployed.owner),
            PROGRAM_ID: chain.svm.get_account(PROGRAM_ID),
            sha512: Account(10**7, data, Pubkey.from_string(owner)),
        }
    )
    answer = await start().first_answer(chain.open())
    assert answer.turns, answer.detail
    assert answer.rehearsed == rehearsed


async def test_the_plan_stops_where_the_budget_does_and_goes_on_when_funded(chain, start):
    asker, run = start(), chain.open(budget=3 * turn_cost(20_000) + 5)
    end = await asker.follow(run)
    assert (end.end, end.end_turn) == (PlanEnd.BUDGET, 3)

    account = chain.svm.get_account(run.address)
    data = bytearray(account.data)
    data[104], data[152:160] = 0, (10**6).to_bytes(8, "little")
    chain.svm.set_account(run.address, Account(account.lamports + 10**6, bytes(data), PROGRAM_ID))
    asker.want(run, doubt=Doubt.MOVED)
    assert (await asker.follow(run)).end is PlanEnd.COMPLETE


async def test_a_failure_is_believed_only_once_the_node_confirms_it(chain, start):
    asker, run = start(), chain.open("fails-at-6")
    await asker.follow(run, 5)
    assert asker.end(run) is None
    end = await asker.follow(run)
    assert (end.end, end.end_turn, end.detail) == (PlanEnd.FAILS, 5, "CoreError")
    assert chain.calls["simulate"] == 2
    assert asker.outages == []


async def test_the_node_overrules_a_failure_and_the_run_is_probed(chain, start):
    failing = replace(QUICK, failing_turn=4)
    asker, run = start(), chain.open(failing, max_tokens=2)
    await asker.follow(run, 1)
    chain.place(QUICK.accounts())  # the chain now accepts what the worker's copy refuses
    assert (await asker.follow(run)).end is PlanEnd.COMPLETE
    probed = [turn.index for a in asker.answers(run) if not a.rehearsed for turn in a.turns]
    assert probed == list(range(3, 12))


@pytest.mark.parametrize("rehearse", [True, False])
async def test_a_turn_that_does_not_pay_is_never_planned(chain, start, rehearse):
    asker, run = start(rehearse=rehearse), chain.open("never-pays")
    end = await asker.follow(run)
    assert (end.end, end.end_turn, end.detail) == (PlanEnd.FAILS, 0, "Unpaid")


async def test_units_are_corrected_by_the_node(chain, start):
    chain.extra_units = 5_000
    asker, run = start(), chain.open()
    answer = await asker.first_answer(run)
    assert answer.turns[0].compute_units == pytest.approx(chain.turn(run) + 5_000, abs=100)


@pytest.mark.parametrize(("taken", "corrected"), [(1, True), (99, False)])
async def test_a_rival_can_only_delay_the_check_of_units(chain, start, taken, corrected):
    async def rival(method, _):
        if method == "simulate" and chain.calls[method] < taken:
            chain.turn(run)

    chain.before, chain.extra_units = rival, 5_000
    asker, run = start(), chain.open()
    answer = await asker.first_answer(run)
    assert answer.rehearsed
    assert (answer.turns[0].compute_units > QUICK.turn_units + 4_000) == corrected
    assert chain.calls["simulate"] <= 3


async def test_an_unfunded_payer_borrows_the_openers_name(chain, start):
    chain.extra_units, empty = 5_000, Keypair().pubkey()
    asker, run = start(payer=lambda: empty), chain.open()
    answer = await asker.first_answer(run)
    assert answer.turns[0].compute_units == pytest.approx(chain.turn(run) + 5_000, abs=100)


async def test_a_copy_that_is_left_far_behind_is_reloaded(chain, start):
    asker, run = start(), chain.open(replace(QUICK, turn_units=1_360_000), max_tokens=200)
    await asker.follow(run, 1, lead=4)
    data = bytearray((account := chain.svm.get_account(run.address)).data)
    data[184:192] = (10**7).to_bytes(8, "little")
    chain.svm.set_account(run.address, Account(account.lamports, bytes(data), PROGRAM_ID))
    await asker.follow(run, 3, lead=4)
    assert len(asker.turns(run)) < 20


async def test_an_upgrade_is_rehearsed_afresh_and_explains_a_mismatch(chain, start):
    asker, run = start(), chain.open(max_tokens=8)
    for version, doubt in ((2, Doubt.MISMATCH), (1, Doubt.COMPUTE), (2, Doubt.UPGRADE)):
        await asker.follow(run, 5)
        chain.deploy(version)
        asker.want(run, doubt=doubt)
    assert (await asker.follow(run)).end is PlanEnd.COMPLETE
    assert all(answer.rehearsed for answer in asker.events)


async def test_a_node_that_does_not_show_an_upgrade_yet_is_asked_again(chain, start):
    async def catch_up(*_):
        if chain.calls["accounts"] == seen + 1:
            chain.deploy(2)

    asker, run = start(), chain.open()
    asker.want(run)
    await asker.until(lambda: asker.end(run))
    seen, chain.before = chain.calls["accounts"], catch_up
    await asker.first_answer(run, doubt=Doubt.UPGRADE)
    assert chain.version == 2
    assert (await asker.follow(run)).end is PlanEnd.COMPLETE


async def test_two_doubts_mean_probing_for_that_model_until_the_next_version(chain, start):
    asker, run = start(), chain.open()
    assert (await asker.first_answer(run)).rehearsed
    assert (await asker.first_answer(run, doubt=Doubt.MOVED)).rehearsed
    assert (await asker.first_answer(run, doubt=Doubt.MISMATCH)).rehearsed
    assert not (await asker.first_answer(run, doubt=Doubt.COMPUTE)).rehearsed
    assert asker.outages == [True]
    assert not (await asker.first_answer(chain.open())).rehearsed
    assert (await asker.first_answer(chain.open("quick-rule1"))).rehearsed

    chain.deploy(2)
    assert (await asker.first_answer(run, doubt=Doubt.UPGRADE)).rehearsed
    assert asker.outages == [True, False]


async def test_a_strangers_run_cannot_discredit_a_model_that_has_proved_itself(chain, start):
    asker, honest, bait = start(), chain.open(max_tokens=8), chain.open()
    await asker.follow(honest, 30)
    await asker.first_answer(bait)
    await asker.first_answer(bait, doubt=Doubt.MISMATCH)
    assert not (await asker.first_answer(bait, doubt=Doubt.MISMATCH)).rehearsed
    assert (await asker.first_answer(chain.open())).rehearsed
    assert asker.outages == []


async def test_a_program_that_litesvm_cannot_load_is_probed(chain, start):
    async def accounts(addresses, **options):
        reply = await honest(addresses, **options)
        if addresses == [PROGRAM_DATA_ADDRESS]:
            data = reply.value[0].data
            reply.value[0] = structs.replace(reply.value[0], data=data[:45] + bytes(len(data) - 45))
        return reply

    honest, chain.accounts = chain.accounts, accounts
    asker, run = start(), chain.open(max_tokens=1)
    assert (await asker.follow(run)).end is PlanEnd.COMPLETE
    assert asker.outages == [True]
    assert "cannot load the program" in asker.events[0].reason


@pytest.mark.parametrize("error", [Unavailable("down"), Behind("lags"), RateLimited("busy")])
async def test_an_outage_longer_than_a_calls_retries_is_waited_out(
    chain, start, monkeypatch, error
):
    async def fail(*_):
        if next(outage, None) is not None:
            raise error

    monkeypatch.setattr(retries, "_FIRST_PAUSE_S", 0.001)
    outage, chain.before = iter(range(15)), fail
    asker, run = start(), chain.open(max_tokens=1)
    end = await asker.follow(run)
    assert (end.end, end.rehearsed) == (PlanEnd.COMPLETE, True)


async def test_a_closed_run_and_a_false_model_end_their_plans(chain, start):
    asker, closed, false = start(), chain.open(), chain.open("quick-rule1")
    asker.want(closed)
    asker.want(false)
    chain.svm.set_account(closed.address, Account.default())
    chain.svm.set_account(chain.models[false].address, Account(1, b"CURTAMDL", PROGRAM_ID))
    assert (await asker.until(lambda: asker.end(closed))).end is PlanEnd.COMPLETE
    assert (await asker.until(lambda: asker.end(false))).detail == "InvalidModel"


async def test_a_stuck_download_does_not_stall_another_run(chain, start):
    async def hang(_, addresses):
        if WIDE.metadata in addresses:
            await released.wait()

    released, chain.before = asyncio.Event(), hang
    asker, stuck, other = start(), chain.open(WIDE), chain.open()
    asker.want(stuck)
    assert (await asker.follow(other)).end is PlanEnd.COMPLETE
    assert asker.answers(stuck) == []
    released.set()
    await asker.follow(stuck, 3)


@pytest.mark.parametrize("contested", [False, True])
async def test_large_accounts_come_in_slices_that_agree(chain, start, monkeypatch, contested):
    async def rival(_, addresses):
        if contested and addresses == [run.address] and chain.head(run).turns == 0:
            chain.turn(run)

    monkeypatch.setattr(downloads, "SLICE_BYTES", 5_000)
    chain.before = rival
    asker, run = start(), chain.open(max_tokens=200)
    answer = await asker.first_answer(run, lead=8)
    assert answer.rehearsed
    assert answer.turns[0].index == int(contested)
    assert (chain.largest_reply_bytes >= chain.head(run).account_bytes) == contested
    await asker.follow(run, 8, lead=8)


async def test_a_search_out_of_time_goes_on_where_it_stopped(chain, tmp_path):
    reader, run = downloads.Downloads(chain, PROGRAM_ID), chain.open(WIDE)
    survey = await reader.survey(WIDE.address, 0)
    played = stage.Stage(
        stage.OpenStage(survey.subject, await reader.elf(survey), tmp_path, 0, b"")
    )
    for piece in await reader.pieces(survey, list(range(64)), 0):
        played.load_piece(piece)
    played.load_run(run.address, await reader.run(run, chain.head(run), 0))

    slices = [played.advance(run.address, 3, 0.0) for _ in range(200)]
    turns = [turn for advanced in slices for turn in advanced.turns]
    assert [turn.index for turn in turns] == [0, 1, 2]
    assert not all(advanced.turns for advanced in slices[:3])
    for turn in turns:
        chain.turn(run, turn.sections)


async def test_comparing_a_turn_shows_both_sides(chain, tmp_path):
    async def compare(run):
        limits = {"cache_dir": tmp_path, "memory_bytes": 300 * MIB, "cache_bytes": 0}
        return await compare_next_turn(
            chain, run.address, chain.head(run), program_id=PROGRAM_ID, payer=chain.payer, **limits
        )

    chain.extra_units, run = 7, chain.open(max_tokens=1)
    chain.turn(run)
    result = await compare(run)
    assert (result.turn, result.agrees, result.rehearsed.error) == (1, True, None)
    assert result.simulated.compute_units == result.rehearsed.compute_units + 7
    assert (await compare(chain.open("never-pays"))).simulated.error == "Unpaid"

    for _ in range(5):
        chain.turn(run)
    with pytest.raises(CannotCompare, match="has ended"):
        await compare(run)
