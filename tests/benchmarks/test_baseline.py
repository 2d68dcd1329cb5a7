import pytest

from benchmarks.baseline import PlainCranker, guesses
from cranker.curta import RunState
from tests.support.validator_rpc import PlainRpc


@pytest.mark.parametrize(
    ("last", "matrices", "first"),
    [((1,), 1, [(1,)]), ((1, 2), 3, [(2,), (2, 3), (3,)]), ((3,), 3, [(3,), (3, 1), (1,)])],
)
def test_guesses_begin_near_the_last_choice_and_hold_each_choice_once(last, matrices, first):
    tried = list(guesses(last, matrices))
    assert tried[: len(first)] == first
    assert len(tried) == len(set(tried)) == matrices**2


@pytest.mark.parametrize("model", ["quick", "quick-rule1"])
async def test_it_completes_a_run_and_pays_for_no_failure(localnet, model):
    wallet, run = await localnet.new_wallet(), await localnet.open_run(model, max_tokens=2)
    async with PlainRpc(localnet.rpc_url) as rpc:
        await PlainCranker(rpc, localnet.program_id, wallet, run).run()
    head, books = await localnet.run_head(run), await localnet.books(wallet)
    assert head.state is RunState.COMPLETE
    assert (books.turns_won, books.failed) == (head.turns, 0)
