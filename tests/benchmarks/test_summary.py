import pytest

from benchmarks import results
from benchmarks.meter import NET_PROFIT
from benchmarks.results import Figure, Result, Target, Verdict, check
from benchmarks.summary import COMPARED, summarise


def earning(case, lamports, seed=0, against=False):
    return Result(case, "", seed, against=against, figures=[Figure(NET_PROFIT, lamports)])


def compared(found):
    [summary] = summarise(found)
    [figure] = [figure for figure in summary.figures if figure.name == COMPARED]
    return figure


def test_each_figure_is_the_worst_of_its_seeds():
    def seed(number, turns, waste, memory, agree):
        figures = [
            Figure("turns", turns),
            Figure("waste", waste, is_cost=True),
            Figure("memory", memory, Target("<", 250)),
            check("books", agree),
        ]
        return Result("public", "", number, figures=figures)

    [worst] = summarise(
        [seed(0, 12, 0.01, 100, True), seed(1, 13, 0.04, 90, False), seed(2, 14, None, 120, True)]
    )
    assert [figure.ours for figure in worst.figures] == [12, 0.04, 120, False]
    assert (worst.seeds, worst.missed) == ([0, 1, 2], True)


def test_a_seed_that_broke_is_a_miss():
    assert summarise([earning("today", 1), Result("today", "", 1, error="broke")])[0].missed


@pytest.mark.parametrize(
    ("case", "ours", "theirs", "verdict"),
    [
        ("today", 90_000, 100_000, Verdict.MET),
        ("today", 89_999, 100_000, Verdict.MISSED),
        ("public-5-sends", 0, 5_000, Verdict.MISSED),
        ("floor-20000", -200, 4_999, None),
        ("today", 100, None, Verdict.UNJUDGED),
    ],
)
def test_profit_against_the_other_cranker(case, ours, theirs, verdict):
    assert compared([earning(case, theirs, against=True), earning(case, ours)]).verdict is verdict


def test_results_saved_apart_are_compared_seed_by_seed(tmp_path):
    old, new = tmp_path / "old.json", tmp_path / "new.json"
    results.save([earning("today", 5e4, 0, True), earning("today", 2e5, 1, True)], old)
    ours = [earning("today", lamports, seed) for seed, lamports in enumerate((6e4, 1.7e5, 1.25e5))]
    results.save(ours, new)
    figure = compared(results.load([old, new]))
    assert (figure.ours, figure.other, figure.verdict) == (1.7e5, 2e5, Verdict.MISSED)
    [alone] = summarise(results.load([old]))
    assert [(f.ours, f.other, f.verdict) for f in alone.figures] == [(None, 5e4, None)]
