"""A payment is signed anew only if the node can still prove that the first one never landed."""

import asyncio

import pytest
from solana.rpc.jsonrpc import SolanaJsonRpcError
from solders.hash import Hash
from solders.keypair import Keypair
from solders.system_program import transfer

from cranker.curta.client import RpcError
from cranker.curta.client.delivery import Delivery
from cranker.curta.client.drafts import Draft
from cranker.curta.client.rpc import Rpc
from cranker.curta.client.tracing import Tracer

SIGNED_AT, LIFE_BLOCKS = 1_000, 150


@pytest.fixture(autouse=True)
def prompt_reviews(monkeypatch):
    monkeypatch.setattr("cranker.curta.client.delivery._REVIEW_S", 0)


class Cluster:
    """It loses the first transaction, and is next heard from long after that has expired."""

    def __init__(self, first_slot=0, history=True, idle_payer=False):
        self.height, self.sent = SIGNED_AT, []
        self._first_slot, self._history, self._idle_payer = first_slot, history, idle_payer

    async def send_rpc_request(self, request, _result_type):
        if not self._history and {"searchTransactionHistory": True} in request.params:
            raise SolanaJsonRpcError(-32011, "No history", request_id=request.id)
        return await self.answer(request)

    async def answer(self, request):
        def in_context(value):
            return {"context": {"slot": self.height}, "value": value}

        match request.method, request.params:
            case "getLatestBlockhash", _:
                last = self.height + LIFE_BLOCKS
                return in_context(
                    {"blockhash": str(Hash.new_unique()), "lastValidBlockHeight": last}
                )
            case "sendTransaction", [wire, _]:
                self.sent.append(wire)
                self.height = SIGNED_AT + 400
                return "accepted"
            case "getEpochInfo", _:
                return {"absoluteSlot": self.height, "blockHeight": self.height}
            case "getBalance", _:
                return in_context(1 if self._idle_payer else self.height)
            case "getFirstAvailableBlock", _:
                return self._first_slot
            case "getSignatureStatuses", _:
                landed = {"slot": self.height, "confirmationStatus": "confirmed", "err": None}
                return in_context([landed if len(set(self.sent)) > 1 else None])


async def pay(cluster):
    payer = Keypair()
    gift = transfer({"from_pubkey": payer.pubkey(), "to_pubkey": payer.pubkey(), "lamports": 1})
    return await Delivery(Tracer(Rpc(cluster))).deliver([Draft([gift], [payer])])


@pytest.mark.parametrize("node", [{}, {"history": False, "idle_payer": True}])
async def test_history_or_an_unchanged_balance_allows_a_second_signing(node):
    cluster = Cluster(**node)
    assert len(await pay(cluster)) == 1
    assert len(set(cluster.sent)) == 2


async def test_a_run_of_errors_is_not_stretched_into_an_outage(monkeypatch):
    cluster, errors, sleep = Cluster(), [], asyncio.sleep
    answer = cluster.answer

    async def answer_badly(request):
        if request.method == "getSignatureStatuses" and len(errors) < 40:
            errors.append(request)
            return None
        return await answer(request)

    async def let_blocks_pass(seconds):
        cluster.height += int(seconds / 0.2) * bool(errors)
        await sleep(0)

    monkeypatch.setattr(cluster, "answer", answer_badly)
    monkeypatch.setattr(asyncio, "sleep", let_blocks_pass)
    assert len(await pay(cluster)) == 1
    assert len(errors) == 40


@pytest.mark.parametrize("node", [{"history": False}, {"first_slot": SIGNED_AT + 100}])
async def test_without_proof_nothing_is_signed_anew(node):
    cluster = Cluster(**node)
    with pytest.raises(RpcError, match="not known yet"):
        await pay(cluster)
    assert len(set(cluster.sent)) == 1
