"""What comes before any send: a simulation, a price, the cost, and the caller's approval."""

import inspect
from base64 import b64encode
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from solders.instruction import Instruction
from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.curta.client.delivery import Delivery, Shows
from cranker.curta.client.drafts import LEGACY_BYTES, Draft
from cranker.curta.client.errors import Declined, Refused, refusal
from cranker.curta.client.journal import Journal
from cranker.curta.client.rpc import CallFailed, Rpc
from cranker.curta.client.tracing import Tracer, latest_blockhash
from cranker.rpc import shapes
from cranker.rpc.refusals import INVALID_PARAMS
from cranker.rpc.shapes import decoded

_MAX_MEASURED_PRICE = 100_000
_PRICED_SLOTS = 20
_NO_V1 = "UnsupportedVersion"


@dataclass(frozen=True, slots=True)
class Cost:
    """What a call is about to do to its payer's wallet, in lamports."""

    payer: Pubkey
    balance: int
    transactions: int
    fees: int
    rent: int
    budget: int
    received: int

    @property
    def total(self) -> int:
        return self.fees + self.rent + self.budget


Approve = Callable[[Cost], bool | Awaitable[bool]]


class Spender:
    def __init__(self, rpc: Rpc, approve: Approve | None, price: int | None) -> None:
        self._rpc = rpc
        self.tracer = Tracer(rpc)
        self._approve = approve
        self._price = price

    async def journal(self, path: Path | None) -> Journal | None:
        return Journal(path, await self._rpc.call("getGenesisHash", [], str)) if path else None

    async def earlier(
        self, journal: Journal | None, shows: Shows | None = None
    ) -> tuple[Signature, str] | None:
        """The signature and note of the journal's transaction, if that landed."""
        for entry in reversed(await Delivery(self.tracer, journal, shows=shows).recover()):
            return Signature.from_string(entry.signature), entry.note
        if journal and journal.entries():
            journal.clear()  # or a later state of the accounts could be taken for their doing
        return None

    async def pay(
        self,
        draft: Draft,
        journal: Journal | None,
        note: str = "",
        shows: Shows | None = None,
        *,
        rent: int = 0,
        budget: int = 0,
        received: int = 0,
    ) -> Signature:
        """Simulate one transaction, ask, and land it."""
        balance = await self.balance_for(draft.payer, rent + budget)
        draft = await self.sized(replace(draft, price=await self.price(draft)))
        fee = await self.fee(draft)
        if await self.ask(Cost(draft.payer, balance, 1, fee, rent, budget, received)):
            await self.sized(draft)  # the answer may have taken minutes
        try:
            [signature] = await Delivery(self.tracer, journal, note, shows).deliver([draft])
        except Refused:
            if journal:
                journal.clear()
            raise
        return signature

    async def balance_for(self, payer: Pubkey, lamports: int) -> int:
        balance = await self._rpc.balance(payer)
        await self._afford(payer, balance, lamports)
        return balance

    async def ask(self, cost: Cost) -> bool:
        """Whether there was anyone to ask. Raises unless the cost may be paid."""
        await self._afford(cost.payer, cost.balance, cost.total)
        if self._approve is None:
            return False
        answer = self._approve(cost)
        if not (await answer if inspect.isawaitable(answer) else answer):
            raise Declined("the cost was not approved, so nothing was sent")
        return True

    async def price(self, draft: Draft) -> int:
        """One that three in four of the latest blocks would have taken."""
        if self._price is not None:
            return self._price

        def parse(value: object) -> int:
            slots = sorted(decoded(value, list[shapes.Price]), key=lambda each: each.slot)
            prices = sorted(each.prioritization_fee for each in slots[-_PRICED_SLOTS:])
            return min(prices[len(prices) * 3 // 4], _MAX_MEASURED_PRICE) if prices else 0

        try:
            addresses = list(map(str, draft.writable))
            return await self._rpc.call("getRecentPrioritizationFees", [addresses], parse)
        except CallFailed as failure:
            if not failure.lasting:
                raise
            return 0

    async def fee(self, draft: Draft) -> int:
        def parse(value: Any) -> int | None:
            return None if value is None else int(value)

        async def quote() -> int:
            blockhash, _ = await latest_blockhash(self._rpc)
            message = b64encode(draft.message_bytes(blockhash)).decode()
            if (fee := await self._rpc.read("getFeeForMessage", [message], parse)) is None:
                # Its block may have died, so the next try takes a new one.
                raise CallFailed("getFeeForMessage", "did not know the blockhash that was sent")
            return fee

        return await self._rpc.persist(quote)

    async def sized(self, draft: Draft) -> Draft:
        """With the compute limit that it needs. Raises if it would fail."""
        error, units = await self.simulate(draft)
        if error == _NO_V1:
            raise Refused(
                f"it needs a transaction of more than {LEGACY_BYTES:,} bytes, which this endpoint "
                "does not take; use one that takes version 1, a shorter prompt or fewer sections"
            )
        if error is not None:
            raise refusal("the simulation failed", error)
        return draft.with_room_for(units)

    async def takes_v1(self, payer: Keypair, program_id: Pubkey) -> bool:
        large = Draft([Instruction(program_id, bytes(LEGACY_BYTES), [])], [payer])
        error, _ = await self.simulate(large)  # it fails either way, but not in the same way
        return bool(error != _NO_V1)

    async def simulate(self, draft: Draft) -> tuple[Any, int]:
        """The transaction's error or None, and the units that it took."""

        def parse(value: object) -> tuple[Any, int]:
            result = decoded(value, shapes.Simulation)
            if result.err is not None:
                return result.err, 0
            if result.units_consumed is None:
                raise ValueError("a simulation without its units")
            return None, result.units_consumed

        wire = b64encode(bytes(draft.unsigned())).decode()
        try:
            return await self._rpc.read(
                "simulateTransaction", [wire], parse, encoding="base64", replaceRecentBlockhash=True
            )
        except CallFailed as failure:
            if failure.code == INVALID_PARAMS and draft.needs_v1:
                return _NO_V1, 0
            raise

    async def _afford(self, payer: Pubkey, balance: int, lamports: int) -> None:
        reserve = await self._rpc.rent(0)
        if balance <= lamports + reserve:
            raise Refused(
                f"the wallet {payer} holds {balance:,} lamports, and needs more than "
                f"{lamports + reserve:,}, of which {reserve:,} stay as its own rent"
            )
