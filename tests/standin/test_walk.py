from dataclasses import replace

import pytest

from cranker import curta
from cranker.curta import ProgramError, RunState
from cranker.localnet.standin import oracle, runs
from cranker.localnet.standin.models import MODELS, standin_model
from tests.standin.bench import Bench, code_of


def walk_of(bench, **options):
    return oracle.upcoming_sections(bench.model, bench.data(), 10**6, **options)


def units_of(bench):
    return [result.compute_units_consumed() for result in bench.finish()]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["quick", "quick-rule1", "stories260K", "sections63"])
def test_the_oracle_takes_a_run_to_its_end_on_exactly_its_budget(name, version):
    prompt = "x" * 70
    bench = Bench(replace(standin_model(name), turn_units=20_000))
    bench.deploy(version)
    turns = len(bench.open(max_tokens=3, prompt=prompt, seed=5).finish())
    head = bench.head()
    assert head.turns == turns == runs.turns_for(bench.model, prompt, 3)
    assert (head.state, head.generated) == (RunState.COMPLETE, 3)
    assert (head.budget_remaining, head.next_turn_cost) == (0, 0)


@pytest.mark.parametrize("name", ["quick", "quick-rule1"])
def test_only_one_choice_of_sections_is_accepted_and_each_turn_changes_the_head(name):
    bench = Bench(name).open()
    model, cores = bench.model, {bench.head().core}
    choices = [(a,) for a in range(4)] + [(a, b) for a in range(4) for b in range(4)]
    walk = walk_of(bench)
    for index, right in enumerate(walk):
        for wrong in (choice for choice in choices if choice != right):
            guess = curta.turn_instruction(
                bench.upcoming(1)[0].program_id,
                cranker=bench.cranker.pubkey(),
                run=bench.run,
                model=model.address,
                metadata=model.metadata,
                weights=[model.sections[number] for number in wrong],
                expected_turn=index,
                nonce=0,
            )
            assert code_of(bench.send([guess], bench.cranker)) == ProgramError.INVALID_WEIGHTS
        assert code_of(bench.turn()) is None
        cores.add(bench.head().core)
    assert len(cores) == len(walk) + 1
    assert {len(sections) for sections in walk} == {1, 2}


def test_the_walk_depends_on_the_rule_and_on_the_sampled_tokens():
    walks = {
        tuple(walk_of(Bench(name).open(max_tokens=8, seed=seed)))
        for name in ("quick", "quick-rule1")
        for seed in (1, 2)
    }
    assert len(walks) == 4


@pytest.mark.parametrize(
    ("name", "error"),
    [("quick", ProgramError.STALE_TURN), ("quick-rule1", ProgramError.INVALID_STATE)],
)
def test_a_passed_index_is_stale_and_a_future_one_fails_by_the_rule(name, error):
    bench = Bench(name).open()
    first, _, third = bench.upcoming(3)
    bench.turn()
    assert code_of(bench.send([first], bench.cranker)) == ProgramError.STALE_TURN
    assert code_of(bench.send([third], bench.cranker)) == error


def test_the_upgrade_carries_a_run_on_but_spoils_its_plan():
    bench = Bench("quick").open()
    old_units = bench.turn().compute_units_consumed()
    stale = bench.upcoming(1)
    bench.deploy(2)
    assert code_of(bench.send(stale, bench.cranker)) == ProgramError.INVALID_WEIGHTS
    assert min(units_of(bench)) > old_units * 1.15
    assert bench.head().state is RunState.COMPLETE


def test_the_reference_model_has_full_turns_and_some_small_ones():
    units = units_of(Bench("stories15M").open(max_tokens=1))
    small = [used for used in units if used < 1_345_000]
    assert max(units) < 1_375_000
    assert len(units) / 24 < len(small) < len(units) / 6
    assert max(small) > 2 * min(small)


def test_turns_in_stretches_range_from_a_twentieth_to_the_most_that_a_turn_may_use():
    model = replace(MODELS["sections63"], turn_units=1_390_000, stretch_turns=10, light=True)
    units = units_of(Bench(model).open(max_tokens=1))[:60]
    for stretch, twentieths in enumerate((20, 1, 10, 3, 16, 6)):
        assert units[10 * stretch :][:10] == pytest.approx([69_500 * twentieths] * 10, rel=0.05)
    assert max(units) < 1_400_000


def test_small_turns_are_small():
    units = units_of(Bench("small-turns").open(max_tokens=1))
    assert 195_000 < min(units) < max(units) < 205_000


def test_the_failing_model_fails_for_good_at_its_sixth_turn():
    bench = Bench("fails-at-6").open()
    assert [code_of(bench.turn()) for _ in range(7)] == [None] * 5 + [ProgramError.CORE_ERROR] * 2


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_placed_accounts_decode_as_a_sealed_model(model):
    accounts = model.accounts()
    decoded = curta.decode_model(accounts[model.address].data)
    assert (decoded.name, decoded.config, decoded.sealed) == (model.name, model.config, True)
    assert [(section.address, section.length) for section in decoded.sections] == [
        (address, len(accounts[address].data) - 2_048) for address in model.sections
    ]
