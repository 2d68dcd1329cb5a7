"""A bare JSON-RPC client, so that these tests lean on nothing of the daemon's."""

import asyncio
import base64
from itertools import count

from solders.compute_budget import (
    set_compute_unit_limit,
    set_compute_unit_price,
    set_loaded_accounts_data_size_limit,
)
from solders.hash import Hash
from solders.message import Message
from solders.system_program import transfer
from solders.transaction import VersionedTransaction

from cranker.localnet.standin.models import standin_model
from cranker.localnet.standin.oracle import upcoming_turns

PROCESSED = {"commitment": "processed"}
CONFIRMED = {"commitment": "confirmed"}
_nonces = count()


def encoded(thing):
    return base64.b64encode(bytes(thing)).decode()


def payment(wallet, to, lamports):
    return transfer({"from_pubkey": wallet.pubkey(), "to_pubkey": to, "lamports": lamports})


def request(method, *params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


class Client:
    def __init__(self, net, session, url):
        self.net, self.session, self.url = net, session, url

    async def post(self, method, *params, **options):
        async with self.session.post(self.url, json=request(method, *params), **options) as reply:
            await reply.read()
            return reply

    async def reply(self, method, *params):
        return await (await self.post(method, *params)).json()

    async def call(self, method, *params):
        reply = await self.reply(method, *params)
        assert "result" in reply, reply
        return reply["result"]

    async def error(self, method, *params):
        return (await self.reply(method, *params))["error"]

    async def blockhash(self):
        latest = await self.call("getLatestBlockhash", CONFIRMED)
        return Hash.from_string(latest["value"]["blockhash"])

    async def sign(self, wallet, instructions, *, price=0, units=1_400_000, loaded=None):
        budget = [set_compute_unit_limit(units), set_compute_unit_price(price)]
        if loaded:
            budget.append(set_loaded_accounts_data_size_limit(loaded))
        recent = await self.blockhash()
        message = Message.new_with_blockhash([*budget, *instructions], wallet.pubkey(), recent)
        return VersionedTransaction(message, [wallet])

    async def turns(self, wallet, run, how_many, model="quick"):
        head = (await self.net.account(run, 384)).data
        return upcoming_turns(
            standin_model(model), run, head, how_many, cranker=wallet.pubkey(), nonce=next(_nonces)
        )

    async def turn(self, wallet, run, **budget):
        return await self.sign(wallet, await self.turns(wallet, run, 1), **budget)

    async def send(self, transaction, max_retries=0):
        config = {"encoding": "base64", "skipPreflight": True, "maxRetries": max_retries}
        return await self.call("sendTransaction", encoded(transaction), config)

    async def status(self, transaction):
        found = await self.call("getSignatureStatuses", [str(transaction.signatures[0])])
        return found["value"][0]

    async def confirmed(self, transaction):
        async with asyncio.timeout(60):
            while True:
                status = await self.status(transaction)
                if status and status["confirmationStatus"] != "processed":
                    return status
                await self.net.wait_slots(1)

    async def land(self, transaction):
        await self.send(transaction)
        return await self.confirmed(transaction)

    async def never_lands(self, transaction):
        """Several blocks are ample: the way to the leader takes a fifth of one."""
        for _ in range(5):
            await self.net.wait_slots(1)
        return await self.status(transaction) is None
