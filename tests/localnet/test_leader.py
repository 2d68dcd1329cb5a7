from random import Random

import pytest
from solders.compute_budget import (
    set_compute_unit_limit,
    set_compute_unit_price,
    set_loaded_accounts_data_size_limit,
)
from solders.hash import Hash
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.localnet.leader import BlockSpace, Offer, Queue
from cranker.localnet.transactions import sign
from tests.localnet.client import payment

REQUESTED, USED = 1_403_000, 1_363_000


def offer(name, rank=1, writable=("run",), cost=REQUESTED, price=0, last_height=100):
    return Offer(name, (name, writable), rank, price, cost, writable, last_height)


def queue_of(offers, seed=0, **options):
    queue = Queue(Random(seed), **options)
    for each in offers:
        queue.send(each, 0.0)
    return queue


def fill(queue, block=60_000_000, account=12_000_000, used=USED, height=1, now_s=1.0, floor=0):
    space, taken = BlockSpace(block, account), []
    for name, writable in queue.take(now_s, height, space, floor):
        space.charge(used, writable)
        taken.append(name)
    return taken


@pytest.mark.parametrize(("account_limit", "fit"), [(12_000_000, 8), (20_000_000, 14)])
def test_the_best_ranked_fill_an_account_and_the_rest_wait(account_limit, fit):
    queue = queue_of(offer(n, rank=n) for n in range(fit + 3))
    assert fill(queue, account=account_limit) == list(range(fit + 2, 2, -1))
    assert fill(queue, account=account_limit) == [2, 1, 0]


def test_one_payer_caps_all_its_runs_and_the_block_caps_all_payers():
    assert len(fill(queue_of(offer(n, writable=("payer", n)) for n in range(40)))) == 8
    assert len(fill(queue_of(offer(n, writable=(n,)) for n in range(40)), block=36_000_000)) == 26


def test_space_is_checked_on_the_request_and_charged_on_the_use():
    assert len(fill(queue_of(map(offer, range(200))), used=100_000)) == 106


def test_a_small_request_passes_a_better_one_that_does_not_fit():
    queue = queue_of([offer("full", rank=9), offer("small", cost=200_000)])
    assert fill(queue, account=1_000_000, used=200_000) == ["small"]


def test_a_turn_refused_beside_a_small_one_is_overtaken_by_those_behind_it():
    queue = queue_of(offer(n, rank=12 - n) for n in range(12))
    space, taken = BlockSpace(60_000_000, 12_000_000), []
    for name, writable in queue.take(1.0, 1, space):
        space.charge(100_000 if name == 7 else USED, writable)
        taken.append(name)
    assert taken == [0, 1, 2, 3, 4, 5, 6, 7, 9]
    assert fill(queue) == [8, 10, 11]


def test_a_refused_offer_waits_for_the_next_block_though_room_is_freed():
    queue, space = queue_of([offer("a", rank=2), offer("b")]), BlockSpace(60_000_000, 2_000_000)
    assert [name for name, _ in queue.take(1.0, 1, space)] == ["a"]
    assert list(queue.take(2.0, 1, space)) == []
    assert fill(queue) == ["b"]


def test_ties_go_in_no_kind_order():
    orders = {tuple(fill(queue_of(map(offer, range(3)), seed))) for seed in range(50)}
    assert len(orders) == 6


def test_nothing_is_taken_before_it_arrives():
    queue = queue_of([offer("near")])
    queue.send(offer("far", rank=9), 2.0)
    assert (fill(queue), fill(queue, now_s=2.0)) == (["near"], ["far"])


def test_duplicates_expired_offers_and_the_worst_of_an_overflow_are_dropped():
    assert fill(queue_of([offer("a"), offer("a")])) == ["a"]
    queue = queue_of([offer("old", last_height=4), offer("last chance", last_height=5)])
    assert (fill(queue, height=5), queue.waiting(1.0)) == (["last chance"], [])
    queue = queue_of([offer("a", rank=1), offer("b", rank=2)], capacity=2)
    queue.waiting(1.0)
    queue.send(offer("c", rank=3), 0.0)
    assert fill(queue) == ["c", "b"]


def test_an_offer_below_the_floor_waits_for_it_to_fall():
    queue = queue_of([offer("cheap", price=4_999), offer("dear", price=5_000)])
    assert (fill(queue, floor=5_000), fill(queue)) == (["dear"], ["cheap"])


def terms(*budget):
    wallet = Keypair()
    return sign([*budget, payment(wallet, Pubkey.new_unique(), 1)], [wallet], Hash.default()).terms


def test_cost_fee_and_rank_follow_what_is_requested():
    asked = terms(
        set_compute_unit_limit(1_400_000),
        set_compute_unit_price(1_001),
        set_loaded_accounts_data_size_limit(32_769),
    )
    cost = 720 + 2 * 300 + (5 + 9 + 5 + 12) // 4 + 1_400_000 + 2 * 8
    assert asked.requested_cost == cost
    assert asked.fee_lamports() == 5_000 + 1_402
    assert asked.rank == (2_500 + 1_402) * 1_000_000 // (cost + 1)
    assert asked.fee_lamports(resource_fee=100) == 2_500 + 1_402 + 140_135


def test_defaults_and_a_repeated_budget_instruction():
    assert terms().requested_cost == 720 + 600 + 3 + 3_000 + 16_384
    twice = terms(set_compute_unit_price(1), set_compute_unit_price(2))
    assert twice.error == {"DuplicateInstruction": 1}
