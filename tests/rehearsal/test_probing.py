import asyncio
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cranker.chain.replies import Failure, Simulation
from cranker.curta.search import Guesser, Trail
from cranker.localnet.standin.models import standin_model
from cranker.model.actions import Doubt
from cranker.model.events import PlanEnd
from cranker.rehearsal.jobs import rehearser
from cranker.rehearsal.trials import Calibration
from tests.rehearsal.chain import MIB, workers
from tests.support.waiting import until

HEAVY = replace(standin_model("quick"), name="heavy", matrix_bytes=(5_000_000,) * 2)


@settings(max_examples=40)
@given(st.data(), st.sampled_from([1, 2, 3, 40, 63]))
def test_every_single_and_ordered_pair_is_tried_exactly_once(data, matrices):
    numbers = range(1, matrices + 1)
    every = [(a,) for a in numbers] + [(a, b) for a in numbers for b in numbers if a != b]
    guesser, trail = Guesser(matrices), Trail()
    for choice in data.draw(st.lists(st.sampled_from(every), max_size=10)):
        guesser.learn(trail, choice)
        trail = trail.then(choice)
    hint = data.draw(st.sampled_from([(), *every]))
    assert sorted(guesser.choices(trail, hint)) == sorted(every)


def test_a_walk_that_repeats_is_guessed_first_time_on_its_second_lap():
    lap = [(9,)] * 3 + [(9, 2)] + [(2,)] * 5 + [(30, 7), (9,), (11,)]
    guesser, trail, misses = Guesser(40), Trail(), []
    for choice in lap * 3:
        misses.append(list(guesser.choices(trail)).index(choice))
        guesser.learn(trail, choice)
        trail = trail.then(choice)
    assert misses[2 * len(lap) :] == [0] * len(lap)


def test_an_embedding_that_moves_with_its_token_takes_one_sweep_and_not_every_pair():
    guesser, trail, misses = Guesser(40), Trail(), []
    for embedding in (5, 17, 3, 12, 9, 16):
        for choice in [(embedding, 20), (20, 21), (21,), (21, 22), (22,)]:
            misses.append(list(guesser.choices(trail)).index(choice))
            guesser.learn(trail, choice)
            trail = trail.then(choice)
    assert max(misses[10:]) < 40


@pytest.mark.parametrize(
    ("rehearsed", "node", "units", "expected"),
    [
        (1_000, 1_100, 100, 200),
        (1_000, 1_100, 10_000, 11_000),
        (1_000, 900, 10_000, 9_900),
        (1_000, 2_000, 1_000_000, 1_399_550),
    ],
)
def test_a_correction_errs_on_the_high_side_within_the_limit(rehearsed, node, units, expected):
    assert Calibration(rehearsed, node).correct(units) == expected


async def test_probing_gets_through_63_sections_one_turn_at_a_time(chain, start):
    model = replace(standin_model("sections63"), turn_units=50_000)
    asker, run = start(rehearse=False), chain.open(model, max_tokens=2)
    end = await asker.follow(run)
    assert (end.end, end.end_turn) == (PlanEnd.COMPLETE, 204)
    assert all(len(a.turns) <= 1 and not a.rehearsed for a in asker.answers(run))
    assert chain.calls["simulate"] < 10 * 204
    assert workers() == []


async def test_a_failing_turn_is_named(chain, start):
    end = await start(rehearse=False).follow(chain.open("fails-at-6"))
    assert (end.end, end.end_turn, end.detail) == (PlanEnd.FAILS, 5, "CoreError")


async def test_a_stale_probe_waits_for_the_next_head(chain, start):
    asker, run = start(rehearse=False), chain.open()
    asker.want(run)
    chain.turn(run)
    await until(lambda: chain.calls["simulate"])
    assert asker.answers(run) == []
    assert (await asker.follow(run)).end is PlanEnd.COMPLETE


async def test_a_run_cannot_cost_more_simulations_than_it_is_worth(chain, start):
    async def refuse(*_, **__):
        chain.calls["simulate"] += 1
        return Simulation(chain.slot, Failure("Custom", 3, 6010), 0, None, (), (None,))

    chain.simulate = refuse
    asker, run = start(rehearse=False), chain.open("sections63", budget=21_000)
    assert (await asker.follow(run)).end is PlanEnd.TOO_COSTLY
    assert 200 <= chain.calls["simulate"] < 210

    asker.sections.drop(run)  # asking afresh earns nothing back
    assert (await asker.first_answer(run, doubt=Doubt.MOVED)).end is PlanEnd.TOO_COSTLY
    assert chain.calls["simulate"] < 220


@pytest.mark.parametrize(
    ("memory_bytes", "budget", "rehearsed"),
    [(300 * MIB, None, True), (50 * MIB, None, False), (300 * MIB, 21_000, False)],
    ids=["worth it", "too large", "not worth it"],
)
async def test_a_model_is_downloaded_only_if_it_fits_and_pays(
    chain, start, monkeypatch, memory_bytes, budget, rehearsed
):
    monkeypatch.setattr(rehearser, "_LOADING_PATIENCE_S", 600)
    asker, run = start(memory_bytes=memory_bytes), chain.open(HEAVY, budget=budget)
    answer = await asker.first_answer(run)
    assert answer.turns
    assert answer.rehearsed == rehearsed
    assert bool(chain.read_bytes[HEAVY.sections[1]]) == rehearsed
    assert chain.largest_reply_bytes < MIB


async def test_a_run_is_probed_until_its_large_model_has_arrived(chain, start):
    async def hang(_, addresses):
        if HEAVY.sections[2] in addresses:
            await released.wait()

    released, chain.before = asyncio.Event(), hang
    asker, run = start(), chain.open(HEAVY)
    await asker.follow(run, 2)
    assert [answer.rehearsed for answer in asker.answers(run)] == [False, False]

    released.set()
    await asker.until(lambda: asker.end(run))
    assert asker.end(run).rehearsed
    assert [turn.index for a in asker.answers(run) for turn in a.turns] == list(range(24))
    assert (await asker.follow(run)).end is PlanEnd.COMPLETE
