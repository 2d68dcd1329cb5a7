"""A payment is signed anew only if the node can still prove that the first one never landed."""

import asyncio

import pytest
from solders.hash import Hash
from solders.keypair import Keypair
from solders.system_program import transfer

from cranker.curta.client import RpcError
from cranker.curta.client.delivery import Delivery
from cranker.curta.client.drafts import Draft
from cranker.curta.client.rpc import Rpc

SIGNED_AT, LIFE_BLOCKS = 1_000, 150


class Cluster:
    """It loses the first transaction, which is last seen missing at an age of `seen_blocks`."""

    def __init__(self, seen_blocks, outage_blocks):
        self.height, self.sent = SIGNED_AT, []
        self._seen_blocks, self._outage_blocks = seen_blocks, outage_blocks

    async def send_rpc_request(self, request, _):
        def in_context(value):
            return {"context": {"slot": self.height}, "value": value}

        match request.method:
            case "getLatestBlockhash":
                last = self.height + LIFE_BLOCKS
                return in_context(
                    {"blockhash": str(Hash.new_unique()), "lastValidBlockHeight": last}
                )
            case "sendTransaction":
                self.sent.append(request.params[0])
                away_blocks = self._outage_blocks * (len(self.sent) > 1)
                self.height = SIGNED_AT + self._seen_blocks + away_blocks
                return "accepted"
            case "getEpochInfo":
                return {"absoluteSlot": self.height, "blockHeight": self.height}
            case "getSignatureStatuses":
                landed = {"slot": self.height, "confirmationStatus": "confirmed", "err": None}
                return in_context([landed if len(set(self.sent)) > 1 else None])


async def pay(cluster):
    payer = Keypair()
    gift = transfer({"from_pubkey": payer.pubkey(), "to_pubkey": payer.pubkey(), "lamports": 1})
    return await Delivery(Rpc(cluster)).deliver([Draft([gift], [payer])])


async def test_an_outage_that_the_node_remembers_ends_in_a_second_signing():
    cluster = Cluster(seen_blocks=140, outage_blocks=250)
    assert len(await pay(cluster)) == 1
    assert len(set(cluster.sent)) == 2


async def test_a_run_of_errors_is_not_stretched_into_an_outage(monkeypatch):
    cluster, errors, sleep = Cluster(seen_blocks=140, outage_blocks=20), [], asyncio.sleep
    answer = cluster.send_rpc_request

    async def answer_badly(request, kind):
        if request.method == "getSignatureStatuses" and len(errors) < 40:
            errors.append(request)
            return None
        return await answer(request, kind)

    async def let_blocks_pass(seconds):
        cluster.height += int(seconds / 0.2) * bool(errors)
        await sleep(0)

    monkeypatch.setattr(cluster, "send_rpc_request", answer_badly)
    monkeypatch.setattr(asyncio, "sleep", let_blocks_pass)
    assert len(await pay(cluster)) == 1
    assert len(errors) == 40


async def test_a_longer_outage_is_an_error_and_nothing_is_signed_anew():
    cluster = Cluster(seen_blocks=140, outage_blocks=251)
    with pytest.raises(RpcError, match="no longer knows"):
        await pay(cluster)
    assert len(set(cluster.sent)) == 1
