"""The rules for changing leaders, played over QUIC on any cluster that has more than one."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import replace

from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.keypair import Keypair
from solders.transaction import Transaction

from cranker import curta
from cranker.chain.tpu import quic
from cranker.chain.tpu.leaders import parse_contacts
from cranker.localnet.standin.models import standin_model
from cranker.localnet.standin.oracle import upcoming_turns
from tests.conformance.fuses import payment

FULL_TURNS = replace(standin_model("sections63"), light=True)
WINDOW = 4
_BACKLOG_TURNS = 80
_TRIES = 3  # a busy machine's validators skip slots, and such a window shows nothing
_SETTLING_SLOTS = 24  # by then each of four validators has led again


class Handover:
    """`holding_slots` is how early a leader keeps a send. `near` leaders get what must be timed."""

    def __init__(self, net, rpc, holding_slots, near=None):
        self._net, self._rpc, self._holding_slots, self._near = net, rpc, holding_slots, near
        self._configuration = quic.client_configuration(Keypair())

    async def play(self):
        """Name to outcome."""
        self._contacts = parse_contacts(await self._rpc.call("getClusterNodes"))
        payments, window, outcomes = await self._payments(), await self._window(), {}
        statuses = await self._send_around(window, payments)
        for name, status in zip(payments, statuses, strict=True):
            outcomes[name] = status and {"slot in the window": status["slot"] - window}
        for _ in range(_TRIES):
            window, outcomes["a backlog of more turns than a window holds"] = await self._backlog()
            if await self._is_whole(window):
                break
        return outcomes

    async def _leaders(self, first):
        return dict(enumerate(await self._rpc.call("getSlotLeaders", first, 200), first))

    async def _window(self):
        """Of a near leader whose other windows are too far off to keep what it is sent."""
        first = await self._rpc.slot() + self._holding_slots + 20
        leaders = await self._leaders(first - 2 * self._holding_slots)
        reach = self._holding_slots + 2
        for slot in range(first - first % WINDOW, max(leaders), WINDOW):
            around = *range(slot - reach, slot), *range(slot + WINDOW, slot + WINDOW + reach)
            leader = leaders[slot]
            if leader in (self._near or [leader]) and leader not in map(leaders.get, around):
                return slot
        raise LookupError("no coming window will do")

    @asynccontextmanager
    async def _connection(self, slot):
        address = self._contacts[(await self._leaders(slot))[slot]].address
        connection = await quic.connect(address, self._configuration)
        yield connection
        connection.end()

    async def _payments(self):
        payer, self._unfunded = Keypair(), Keypair()
        await self._net.fund(payer, 10**9)
        blockhash = await self._rpc.blockhash()
        senders = {
            "a send before its leader holds": payer,
            "a send once its leader holds": payer,
            "the same bytes to the next leader too": payer,
            "a payer funded after the send and before the window": self._unfunded,
        }
        return {
            name: Transaction.new_signed_with_payer(
                [payment(key, payer, lamports)], key.pubkey(), [key], blockhash
            )
            for lamports, (name, key) in enumerate(senders.items())
        }

    async def _send_around(self, window, payments):
        early, held, twice, unfunded = map(bytes, payments.values())
        async with self._connection(window) as leader, self._connection(window + WINDOW) as after:
            await self._rpc.reach(window - self._holding_slots - 3)
            leader.send([early])
            await self._rpc.reach(window - self._holding_slots + 1)
            leader.send([held, twice, unfunded])
            await asyncio.sleep(0.1)
            await self._net.fund(self._unfunded, 10**9)
            if await self._rpc.slot() >= window:
                raise TimeoutError("the payer was funded too late to show anything")
            await self._rpc.reach(window - 2)
            after.send([twice])
            return await self._settled(window, payments.values())

    async def _backlog(self):
        wallet = Keypair()
        await self._net.fund(wallet, 10**9)
        run = await self._net.open_run(FULL_TURNS, max_tokens=1)
        head, payer = await self._rpc.data(run, curta.RUN_HEAD_BYTES), wallet.pubkey()
        window, blockhash = await self._window(), await self._rpc.blockhash()
        limit = set_compute_unit_limit(1_400_000)
        turns = [
            Transaction.new_signed_with_payer(
                [limit, set_compute_unit_price(1_000 - 2 * place), turn], payer, [wallet], blockhash
            )
            for place, turn in enumerate(
                upcoming_turns(FULL_TURNS, run, head, _BACKLOG_TURNS, cranker=payer)
            )
        ]
        async with self._connection(window) as leader:
            await self._rpc.reach(window - 7)
            leader.send([bytes(each) for each in reversed(turns)])
            landed = list(filter(None, await self._settled(window, turns)))
        by_slot = Counter(status["slot"] - window for status in landed)
        return window, {
            "failed, though sent last first": sum(bool(status["err"]) for status in landed),
            "landed by slot in the window": {str(slot): by_slot[slot] for slot in sorted(by_slot)},
        }

    async def _is_whole(self, window):
        form = {
            "commitment": "confirmed",
            "encoding": "base64",
            "maxSupportedTransactionVersion": 1,
        }
        blocks = [await self._rpc.ask("getBlock", window + n, form) for n in range(WINDOW)]
        return all(block.get("result") for block in blocks)

    async def _settled(self, window, transactions):
        await self._rpc.reach(window + _SETTLING_SLOTS, "confirmed")
        return await self._rpc.statuses(each.signatures[0] for each in transactions)
