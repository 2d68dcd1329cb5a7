"""The engine asks again only when the head moves, so a job must answer without being reminded."""

import pytest
from solders.account import Account

from cranker import curta
from cranker.chain import retries
from cranker.chain.errors import RpcError, Unavailable
from cranker.localnet.standin.program import PROGRAM_DATA_ADDRESS, PROGRAM_ID
from cranker.model.events import PlanEnd
from cranker.rehearsal.jobs import job, plan


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE_S", 0.001)
    monkeypatch.setattr(plan, "_STALE_WAIT_S", 0.001)


def undo_once_copied(chain, run, account):
    """The block that rehearsal copies the run from dies, and leaves the run as `account`."""

    async def accounts(addresses, **options):
        reply = await honest(addresses, **options)
        if run.address in addresses:
            chain.svm.set_account(run.address, account)
            chain.accounts = honest
        return reply

    honest, chain.accounts = chain.accounts, accounts


@pytest.mark.parametrize("refused", ["program", "run"])
async def test_a_run_is_probed_where_the_node_refuses_a_download(chain, start, refused):
    async def accounts(addresses, *, length=None, **options):
        if address in addresses and length > curta.MODEL_BYTES:
            raise RpcError("refused with HTTP 413", 413)
        return await honest(addresses, length=length, **options)

    asker, run = start(), chain.open(max_tokens=1)
    address = PROGRAM_DATA_ADDRESS if refused == "program" else run.address
    honest, chain.accounts = chain.accounts, accounts
    end = await asker.follow(run)
    assert (end.end, end.end_turn) == (PlanEnd.COMPLETE, 6)
    assert not any(answer.rehearsed for answer in asker.answers(run))


async def test_rehearsal_is_tried_again_though_the_head_stands_still(chain, start, monkeypatch):
    async def refuse_weights(_, addresses):
        if chain.models[run].metadata in addresses:
            raise Unavailable("down")

    monkeypatch.setattr(job, "_FIRST_PROBING_SPELL_S", 0.05)
    asker, run, chain.before = start(), chain.open(), refuse_weights
    assert not (await asker.first_answer(run)).rehearsed
    chain.before = None
    end = await asker.until(lambda: asker.end(run))
    assert (end.end, end.rehearsed) == (PlanEnd.COMPLETE, True)
    assert list(asker.turns(run)) == list(range(24))


async def test_a_failure_on_a_dead_fork_does_not_hide_the_turn_before_it(chain, start):
    asker, run = start(), chain.open("fails-at-6")
    for _ in range(4):
        chain.turn(run)
    asker.want(run)
    undo_once_copied(chain, run, chain.svm.get_account(run.address))
    chain.turn(run)
    [answer] = await asker.until(lambda: asker.answers(run))
    assert ([turn.index for turn in answer.turns], answer.rehearsed) == ([4], True)


@pytest.mark.parametrize("ending", ["closed", "cancelled"])
async def test_an_end_on_a_dead_fork_is_taken_back(chain, start, ending):
    asker, run = start(), chain.open()
    asker.want(run, lead=4)
    undo_once_copied(chain, run, running := chain.svm.get_account(run.address))
    data = bytearray(running.data)
    data[curta.RUN_STATE_OFFSET] = curta.RunState.CANCELLED
    cancelled = Account(running.lamports, bytes(data), PROGRAM_ID)
    chain.svm.set_account(run.address, cancelled if ending == "cancelled" else Account.default())

    await asker.until(lambda: asker.turns(run))
    first, second, *_ = asker.answers(run)
    assert (first.end, first.end_turn) == (PlanEnd.COMPLETE, 0)
    assert (second.end, second.turns[0].index, second.rehearsed) == (None, 0, True)
