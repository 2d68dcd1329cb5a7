"""A run's life: the checks, the lamports and the events."""

import pytest
from solders.instruction import AccountMeta, Instruction

from cranker import curta
from cranker.curta import ProgramError, RunState
from cranker.localnet.standin import runs
from cranker.localnet.standin.program import PROGRAM_ID
from tests.standin.bench import FEE, Bench, code_of, event_of


@pytest.mark.parametrize("name", ["quick", "quick-rule1"])
def test_a_placed_run_equals_an_opened_one(name):
    bench = Bench(name).open(max_tokens=3, seed=9)
    slot = bench.svm.get_clock().slot
    placed = runs.run_account(
        bench.model, bench.opener.pubkey(), max_tokens=3, seed=9, opened_slot=slot
    )
    assert placed.data == bench.data()
    assert curta.decode_model(bench.svm.get_account(bench.model.address).data).runs_opened == 1


def test_every_lamport_of_a_finished_run_reaches_its_owner():
    bench = Bench("quick").open(max_tokens=2)
    vault = curta.model_vault_address(PROGRAM_ID, bench.model.address)
    parties = [bench.cranker.pubkey(), vault, curta.fee_vault_address(PROGRAM_ID)]
    before = [bench.svm.get_balance(party) for party in parties]
    bench.finish()
    assert code_of(bench.as_opener(curta.close_run_instruction)) == ProgramError.NOT_SETTLED
    assert code_of(bench.settle()) is None
    gains = [bench.svm.get_balance(party) - was for party, was in zip(parties, before, strict=True)]
    assert gains == [12 * 20_000 - 13 * FEE, 2 * 1_000, 10 * 1_000 + 2 * 1_050]
    assert code_of(bench.settle()) == ProgramError.INVALID_STATE

    rent = bench.svm.minimum_balance_for_rent_exemption(len(bench.data()))
    held = bench.svm.get_balance(bench.opener.pubkey())
    assert code_of(bench.as_opener(curta.close_run_instruction)) is None
    assert bench.svm.get_balance(bench.opener.pubkey()) == held + rent - FEE
    assert bench.svm.get_account(bench.run) is None


def test_turn_events_carry_the_tokens_that_the_account_holds():
    bench = Bench("quick").open(max_tokens=3)
    events = [event_of(result) for result in bench.finish()]
    run = curta.decode_run(bench.data())
    assert [token for event in events for token in event.tokens] == list(run.tokens)
    assert len(run.tokens) == 3
    assert run.text == " we met a brave fox"


def test_a_poor_run_starves_without_pay_and_funding_revives_it():
    cost = runs.turn_cost(20_000)
    bench = Bench("quick").open(budget=2 * cost - 2)
    bench.turn()
    held = bench.svm.get_balance(bench.cranker.pubkey())
    assert code_of(bench.turn()) is None
    assert bench.svm.get_balance(bench.cranker.pubkey()) == held - FEE
    assert (bench.head().state, bench.head().turns) == (RunState.STARVED, 1)
    assert code_of(bench.turn()) == ProgramError.INVALID_STATE

    assert code_of(bench.fund(0)) == ProgramError.INVALID_INSTRUCTION
    bench.fund(1)
    assert bench.head().state is RunState.STARVED
    bench.fund(1)
    assert code_of(bench.turn()) is None
    assert (bench.head().turns, bench.head().budget_deposited) == (2, 2 * cost)


def test_only_the_opener_cancels_and_a_cancelled_run_only_settles():
    bench = Bench("quick").open()
    stranger = bench.as_opener(curta.cancel_instruction, bench.cranker)
    assert code_of(stranger) == ProgramError.INVALID_AUTHORITY
    assert code_of(bench.settle()) == ProgramError.INVALID_STATE
    assert code_of(bench.as_opener(curta.cancel_instruction)) is None
    assert code_of(bench.turn()) == code_of(bench.fund(1)) == ProgramError.INVALID_STATE
    assert code_of(bench.settle()) is None


def test_the_cheating_model_reports_a_reward_that_it_keeps():
    bench = Bench("never-pays").open()
    held = bench.svm.get_balance(bench.cranker.pubkey())
    assert code_of(bench.turn()) is None
    assert bench.head().rewards_paid == 20_000
    assert bench.svm.get_balance(bench.cranker.pubkey()) == held - FEE


def test_opening_checks_the_accounts_lamports_size_and_novelty():
    bench = Bench("quick")
    signers = (bench.opener, bench.run_key)
    poor = bench.opening(short_by=1)
    assert code_of(bench.send(poor, *signers)) == ProgramError.INSUFFICIENT_FUNDS
    mismatched = [bench.opening(max_tokens=3)[0], bench.opening(max_tokens=2)[1]]
    assert code_of(bench.send(mismatched, *signers)) == ProgramError.INVALID_SIZE
    again = bench.open().opening()[1:]
    assert code_of(bench.send(again, bench.opener)) == ProgramError.ALREADY_INITIALIZED


def test_nobody_else_can_emit_an_event():
    bench = Bench("quick")
    forged = Instruction(
        PROGRAM_ID, curta.EVENT_TAG, [AccountMeta(bench.cranker.pubkey(), True, True)]
    )
    assert code_of(bench.send([forged], bench.cranker)) == ProgramError.INVALID_EVENT
