"""Plain JSON-RPC with none of the daemon's code, so that it can be a witness against it."""

import asyncio
import base64
import time

import aiohttp
from solders.hash import Hash
from solders.transaction import Transaction, VersionedTransaction


def base64_of(value):
    return base64.b64encode(bytes(value)).decode()


def message_of(entry):
    return VersionedTransaction.from_bytes(base64.b64decode(entry["transaction"][0])).message


async def poll(read, timeout_s=60, interval_s=0.05):
    """The first true value that `await read()` gives."""
    deadline = time.monotonic() + timeout_s
    while not (value := await read()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{read.__qualname__} gave nothing in {timeout_s} s")
        await asyncio.sleep(interval_s)
    return value


class PlainRpc:
    def __init__(self, url):
        self.url = url

    async def __aenter__(self):
        self.http = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=60))
        return self

    async def __aexit__(self, *_):
        await self.http.close()

    async def ask(self, method, *params):
        """The whole reply, error or not."""
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        async with self.http.post(self.url, json=request) as response:
            return await response.json()

    async def call(self, method, *params):
        reply = await self.ask(method, *params)
        if "error" in reply:
            raise RuntimeError(f"{method}: {reply['error']}")
        return reply["result"]

    async def slot(self, commitment="processed"):
        return await self.call("getSlot", {"commitment": commitment})

    async def reach(self, slot, commitment="processed"):
        async def reached():
            return await self.slot(commitment) >= slot

        await poll(reached)

    async def balance(self, address):
        return (await self.call("getBalance", str(address), {"commitment": "confirmed"}))["value"]

    async def data(self, address, length, commitment="confirmed"):
        """The account's first bytes, or None if there is no such account."""
        options = {"encoding": "base64", "dataSlice": {"offset": 0, "length": length}}
        found = await self.call(
            "getAccountInfo", str(address), options | {"commitment": commitment}
        )
        return found["value"] and base64.b64decode(found["value"]["data"][0])

    async def blockhash(self):
        latest = await self.call("getLatestBlockhash", {"commitment": "confirmed"})
        return Hash.from_string(latest["value"]["blockhash"])

    async def sign(self, instructions, *signers):
        payer = signers[0].pubkey()
        return Transaction.new_signed_with_payer(
            instructions, payer, signers, await self.blockhash()
        )

    async def send(self, transaction):
        options = {"encoding": "base64", "skipPreflight": True, "maxRetries": 0}
        return await self.call("sendTransaction", base64_of(transaction), options)

    async def statuses(self, signatures):
        return (await self.call("getSignatureStatuses", [str(s) for s in signatures]))["value"]

    async def land(self, transaction):
        """Sends until the transaction is confirmed, and returns its status, failed or not."""

        async def confirmed_status():
            (status,) = await self.statuses(transaction.signatures[:1])
            if status is None:
                await self.send(transaction)
                return None
            return status["confirmationStatus"] != "processed" and status

        return await poll(confirmed_status, interval_s=0.1)

    async def transact(self, instructions, *signers):
        """Lands a transaction that must succeed, and returns its slot."""
        status = await self.land(await self.sign(instructions, *signers))
        if status["err"]:
            raise RuntimeError(f"the transaction failed: {status['err']}")
        return status["slot"]

    async def all_since_first_of(self, address):
        """The transactions of every confirmed block since the address came into use, oldest first.

        The node's index by address is trusted only for where to begin: it also lists what was in
        blocks that a killed validator lost, or that a leader abandoned.
        """
        options = {"commitment": "confirmed"}
        listed = []
        while page := await self.call("getSignaturesForAddress", str(address), options):
            listed += page
            options["before"] = listed[-1]["signature"]
        slots = {each["slot"] for each in listed[-1:]}  # its funding may be long before the rest
        if len(listed) > 1:
            since_slot = listed[-2]["slot"]
            slots.update(await self.call("getBlocks", since_slot, {"commitment": "confirmed"}))
        form = {
            "commitment": "confirmed",
            "encoding": "base64",
            "maxSupportedTransactionVersion": 1,
            "rewards": False,
        }
        return [
            entry | {"slot": slot}
            for slot in sorted(slots)
            for entry in (await self.call("getBlock", slot, form))["transactions"]
        ]
