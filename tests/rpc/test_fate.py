import pytest
from hypothesis import given
from hypothesis import strategies as st

from cranker.rpc.fate import (
    Fate,
    Life,
    Search,
    Sighting,
    Tip,
    absent_by,
    by_balances,
    fate,
    outlived,
)

PAYMENT = Life(slot=21_000, last_valid_height=1_150)  # made at height 1,000
TURN = PAYMENT._replace(payment=False)


def tip(blocks, skipped=0):
    return Tip(21_000 + blocks + skipped, 1_000 + blocks, 1_150 + blocks)


@pytest.mark.parametrize(
    ("life", "at", "over"),
    [
        (PAYMENT, tip(150), False),
        (PAYMENT, tip(151), True),
        (PAYMENT, tip(150, skipped=5_000), False),
        (PAYMENT, tip(300)._replace(height=21_300), False),
        (PAYMENT, tip(301)._replace(height=21_301), True),
        (PAYMENT, tip(301)._replace(height=None), True),
        (PAYMENT, tip(301)._replace(height=0), True),
        (Life(21_000, 1_060, payment=False), Tip(21_061, 1_061, 1_121), True),
        (Life(21_000, 1_060), Tip(21_061, 1_061, 1_121), False),
        (PAYMENT._replace(last_valid_height=0), tip(500), False),
        (PAYMENT._replace(last_valid_height=10**12), tip(1_201), True),
    ],
)
def test_a_life_ends_by_heights_that_bear_each_other_out(life, at, over):
    assert outlived(life, at) is over


@given(
    blocks=st.integers(0, 150),
    skipped=st.integers(0, 600),
    field=st.sampled_from(Tip._fields),
    error=st.integers(-200, 200) | st.integers(-(10**12), 10**12),
)
def test_no_one_wrong_number_ends_a_payment_that_can_still_land(blocks, skipped, field, error):
    true = tip(blocks, skipped)
    told = true._replace(**{field: getattr(true, field) + error})
    search = Search(0, true.slot, reliable=True)
    assert fate(PAYMENT, told, search, None, true.slot) is Fate.PENDING


@pytest.mark.parametrize(
    ("life", "search", "seen", "ending"),
    [
        (PAYMENT, Search(0, 21_151, True), None, Fate.EXPIRED),
        (PAYMENT, Search(0, 21_150, True), None, Fate.PENDING),
        (PAYMENT, Search(21_002, 21_151, True), None, Fate.UNKNOWN),
        (PAYMENT, Search.of_recent(21_151), None, Fate.UNKNOWN),
        (TURN, Search.of_recent(21_151), None, Fate.EXPIRED),
        (TURN, Search.of_recent(21_152), None, Fate.UNKNOWN),
        (PAYMENT, Search.of_recent(21_151), Sighting(21_150, True), Fate.LANDED),
        (PAYMENT, Search.of_recent(21_151), Sighting(21_150, False), Fate.PENDING),
        (PAYMENT, Search.of_recent(21_151), Sighting(21_140, False), Fate.LANDED),
    ],
)
def test_expiry_needs_a_search_of_the_whole_life(life, search, seen, ending):
    assert fate(life, tip(151), search, seen, absent_by(life, search, life.slot)) is ending


@pytest.mark.parametrize(
    ("searched", "moved", "ending"),
    [
        (Fate.UNKNOWN, None, Fate.UNKNOWN),
        (Fate.UNKNOWN, False, Fate.EXPIRED),
        (Fate.EXPIRED, True, Fate.LANDED),
        (Fate.PENDING, False, Fate.PENDING),
    ],
)
def test_balances_decide_only_once_it_can_land_no_more(searched, moved, ending):
    assert by_balances(searched, moved) is ending
