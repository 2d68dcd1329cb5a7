from collections import Counter
from dataclasses import replace

import pytest
from solders.pubkey import Pubkey

from benchmarks import results, speed, suite, tables
from benchmarks.meter import NET_PROFIT, Window
from benchmarks.results import Figure, Result, Target, Verdict, check
from benchmarks.sprint import Sprint
from benchmarks.trial import Case, Options
from cranker.localnet.books import Entry

MACHINE = {"cpu": "a processor", "cores": 2, "load_average": 0.1}


def steady(turns, fee=5_000, calls_a_slot=1):
    """Ten slots, with one transaction of so many turns in each."""
    entries = [
        Entry(slot, 20_000 * turns - fee, None, 0, Pubkey.default(), turns, fee, 0, None)
        for slot in range(10)
    ]
    return Sprint(Window(range(10), calls_a_slot), entries, 1.0, Counter(sendTransaction=10), 5)


def verdicts(name, ours, baseline):
    [case] = suite.choose([name])
    return {figure.name: figure.verdict for figure in case.figures(ours, baseline)}


@pytest.mark.parametrize(
    ("ours", "target", "verdict"),
    [
        (7.6, Target("≥", 7.6), Verdict.MET),
        (7.599, Target("≥", 7.6), Verdict.MISSED),
        (400, Target("<", 400), Verdict.MISSED),
        (0, Target(">", 0), Verdict.MISSED),
        (0, Target("≤", 0.05), Verdict.MET),
        (6, Target("=", 5), Verdict.MISSED),
        (None, Target("≤", 0.05), Verdict.MISSED),
        (3, Target("≥", None), Verdict.UNJUDGED),
        (3, None, None),
    ],
)
def test_verdict(ours, target, verdict):
    assert Figure("a figure", ours, target).verdict is verdict


@pytest.mark.parametrize(
    ("case", "figure", "ours", "baseline", "verdict"),
    [
        ("classic", speed.RATE, steady(8), None, Verdict.MET),
        ("classic", speed.RATE, steady(7), None, Verdict.MISSED),
        ("classic", speed.GAIN, steady(10), steady(1), Verdict.MET),
        ("classic", speed.GAIN, steady(9), steady(1), Verdict.MISSED),
        ("classic", speed.GAIN, steady(9), steady(0), Verdict.MISSED),
        ("classic", speed.GAIN, steady(9), None, Verdict.UNJUDGED),
        ("public", NET_PROFIT, steady(9, calls_a_slot=300), None, Verdict.MET),
        ("public", NET_PROFIT, steady(9, calls_a_slot=301), None, Verdict.MISSED),
        ("cheap-rpc", speed.PER_SECOND, steady(2), None, Verdict.MET),
        ("cheap-rpc", speed.PER_SECOND, steady(1), None, Verdict.MISSED),
        ("lossy-plain", speed.PROFIT, steady(1), steady(1), Verdict.MET),
        ("lossy-plain", speed.PROFIT, steady(1, fee=5_001), steady(1), Verdict.MISSED),
        ("lossy-plain", speed.PROFIT, steady(1), None, Verdict.UNJUDGED),
    ],
)
def test_speed_targets(case, figure, ours, baseline, verdict):
    assert verdicts(case, ours, baseline)[figure] is verdict


@pytest.mark.parametrize(("name", "limit"), [("classic", 8), ("today", 14), ("many-runs", 26)])
def test_limits_follow_from_the_profile(name, limit):
    [case] = suite.choose([name])
    assert case.scene.limit_turns == limit


def test_the_warm_up_is_outside_the_rate_and_inside_the_waste():
    ramp_up = [steady(1).entries[0]._replace(slot=slot, turns_won=0) for slot in range(-10, 0)]
    sprint = replace(steady(8, calls_a_slot=4), entries=ramp_up + steady(8).entries)
    assert (sprint.turns_a_slot, sprint.turns_a_slot_from_the_start) == (8, 4)
    assert (sprint.waste, sprint.calls_a_turn) == (0.5, 0.5)


def test_the_validator_is_left_out_where_there_is_none_but_asking_for_it_is_refused():
    assert [case.name for case in suite.choose(["classic", "speed"])].count("classic") == 1
    assert "validators" not in [c.name for c in suite.choose(["headline"], has_validator=False)]
    assert "validators" in [case.name for case in suite.choose([], has_validator=True)]
    for name in ("validators", "validators-down", "agave"):
        with pytest.raises(ValueError, match="AGAVE_CLUSTER is not set"):
            suite.choose([name], has_validator=False)
    with pytest.raises(ValueError, match="'clasic'; choose from"):
        suite.choose(["clasic"])


async def test_a_broken_case_or_unequal_books_are_a_miss_and_the_rest_still_run():
    async def breaks(trial):
        raise TimeoutError

    async def unequal(trial):
        trial.books_agree += [True, False]

    async def equal(trial):
        trial.books_agree.append(True)

    cases = [Case(measure.__name__, "", measure) for measure in (breaks, unequal, equal)]
    found = []
    await suite.run(cases, Options(), print, found.append)
    assert [result.missed for result in found] == [True, True, False]


def test_saved_results_print_alike_and_a_later_file_wins(tmp_path):
    rate = Figure("turns a slot", 7.5, Target("≥", 7.6, "aim 8"), 0.5, 8)
    old = Result("classic", "one run", figures=[check("books agree", True)], machine=MACHINE)
    new = Result("classic", "one run", figures=[rate], machine=MACHINE, late_slots=3)
    files = [tmp_path / "old.json", tmp_path / "new.json"]
    results.save([old], files[0])
    results.save([new], files[1])
    assert results.load(files) == [new]
    text = tables.markdown(results.load(files))
    assert "| turns a slot | 7.50 |  | 0.50 | 8 | ≥ 7.60 (aim 8) | MISSED |" in text
    assert "skipped slots in: classic (3)" in text
    assert (
        tables.line(new)
        == "classic, seed 0: turns a slot 7.50 (MISSED ≥ 7.60 (aim 8)); late slots 3"
    )


@pytest.mark.parametrize("content", ["", "{", '{"case": 1}', '[{"case": "classic"}]'])
def test_another_kind_of_file_is_refused_by_name(tmp_path, content):
    (tmp_path / "notes.json").write_text(content)
    with pytest.raises(ValueError, match=r"notes\.json does not hold results"):
        results.load([tmp_path / "notes.json"])
