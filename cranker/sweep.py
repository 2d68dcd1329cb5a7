"""Returns all that the fuses hold to their wallets, and books what that costs."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from solders.keypair import Keypair
from solders.message import Message
from solders.pubkey import Pubkey
from solders.system_program import transfer
from solders.transaction import Transaction

from cranker.chain.budget import BUDGET_INSTRUCTIONS, budget_instructions
from cranker.chain.errors import ChainError, Unavailable
from cranker.chain.fuses import fuse_keys
from cranker.chain.node import Node
from cranker.ledger.audit import Auditor
from cranker.ledger.ledger import Ledger
from cranker.ledger.moves import as_quoted
from cranker.ledger.reconciler import Reconciler
from cranker.model.events import Audited, Event, Lapsed, ReserveQuoted, StatusesRead
from cranker.model.records import NO_RUN, Booking, Order, Outcome, Route, Signed
from cranker.sending.follower import Follower
from cranker.settings import Settings

T = TypeVar("T")

_FUSES_PER_TRANSACTION = 8  # each signs, and a ninth would pass 1,232 bytes
_UNITS_PER_INSTRUCTION = 150
_LOADED_BYTES = 32 * 1024
_PRICE_MICROLAMPORTS = 100_000  # at most 165 lamports, for so few units
_ROUNDS = 3  # a sweep can expire, and a gift can arrive behind it
_POLL_S = 0.5
_TRIES = 8
_EXPIRY_DEADLINE_S = 300.0  # several lives of a blockhash


class SweepError(Exception):
    """Lamports may be left in the fuses. The message says why."""


@dataclass(slots=True)
class Swept:
    wallet: Pubkey
    returned_lamports: int = 0
    fee_lamports: int = 0
    balance_lamports: int = 0


async def sweep(
    settings: Settings, wallets: Sequence[Keypair], waiting: Callable[[], object]
) -> list[Swept]:
    """On return every fuse has been read as empty, and nothing signed earlier can fill one."""
    async with (
        Ledger(settings.state_dir, lambda _: None) as ledger,
        Node(
            settings.rpc_access,
            request_rate=settings.rpc_rate,
            send_rate=settings.send_rate,
            genesis=await ledger.genesis_hash(),
        ) as node,
    ):
        await ledger.bind(await node.genesis_hash(), settings.program_id)
        return await _Sweep(node, ledger, wallets).run(waiting)


class _Sweep:
    def __init__(self, node: Node, ledger: Ledger, wallets: Sequence[Keypair]) -> None:
        self._node, self._ledger, self._wallets = node, ledger, wallets
        self._follower = Follower(node, ledger.recovered.unsettled, emit=self._saw)
        auditor = Auditor(ledger, node, self._follower)
        self._reconciler = Reconciler(node, auditor, wallets, emit=self._saw)
        self._unsettled = {signed.order.nonce for signed in ledger.recovered.unsettled}
        self._ours: set[int] = set()
        self._audits: dict[Pubkey, Audited] = {}
        self._swept = {key.pubkey(): Swept(key.pubkey()) for key in wallets}
        self._reserve_lamports = self._slot = 0

    async def run(self, waiting: Callable[[], object]) -> list[Swept]:
        try:
            async with asyncio.TaskGroup() as group:
                following = group.create_task(self._follower.run())
                await self._audit()
                waiting()
                await self._outwait_earlier_signatures()
                await self._empty_fuses()
                following.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return list(self._swept.values())

    async def _outwait_earlier_signatures(self) -> None:
        """The journal may not be the one that holds them, so none is taken to have expired."""
        last_valid_height = (await _retried(self._node.latest_blockhash)).last_valid_height

        async def expired() -> bool:
            position = await _retried(self._node.position)
            self._slot = position.slot
            return position.block_height > last_valid_height and not self._unsettled

        await _until(expired)

    async def _empty_fuses(self) -> None:
        for rounds_left in range(_ROUNDS, -1, -1):
            await self._audit()
            held = sum(sum(audit.fuses.values()) for audit in self._audits.values())
            if not held:
                return
            if not rounds_left:
                raise SweepError(f"the fuses still hold {held:,} lamports; sweep again")
            refusals = [await self._sign(wallet) for wallet in self._wallets]
            await _until(self._send_unsettled)
            if refusal := "; ".join(filter(None, refusals)):
                raise SweepError(refusal)

    async def _audit(self) -> None:
        async def reconcile() -> None:
            if not await self._reconciler.reconcile(self._slot):
                raise Unavailable("the balances cannot be read and compared with the books")

        await _retried(reconcile)
        for audit in self._audits.values():
            if audit.fuses_shared:
                raise SweepError(
                    f"a cranker with another state folder is using the fuses of {audit.wallet}; "
                    "stop it, then sweep again"
                )

    async def _sign(self, wallet: Keypair) -> str | None:
        """Journal the transactions that empty a wallet's fuses, or say why it cannot pay."""
        audit = self._audits[wallet.pubkey()]
        fuses = [key for key in fuse_keys(wallet) if audit.fuses[key.pubkey()]]
        wires = [
            await self._transaction(wallet, fuses[at : at + _FUSES_PER_TRANSACTION], audit)
            for at in range(0, len(fuses), _FUSES_PER_TRANSACTION)
        ]
        fees = sum(signed.order.fee_lamports for signed, _ in wires)
        if wires and (lacking := self._reserve_lamports + fees - audit.balance_lamports) > 0:
            return (
                f"{audit.wallet} cannot pay for sweeping the {sum(audit.fuses.values()):,} "
                f"lamports in its fuses; send it {lacking:,} lamports, then sweep again"
            )
        await self._ledger.journal([signed for signed, _ in wires])
        for signed, wire in wires:
            self._follower.follow(signed, wire)
            self._unsettled.add(signed.order.nonce)
            self._ours.add(signed.order.nonce)
        return None

    async def _transaction(
        self, wallet: Keypair, fuses: Sequence[Keypair], audit: Audited
    ) -> tuple[Signed, bytes]:
        amounts = {key.pubkey(): audit.fuses[key.pubkey()] for key in fuses}
        units = _UNITS_PER_INSTRUCTION * (BUDGET_INSTRUCTIONS + len(fuses))
        instructions = budget_instructions(units, _LOADED_BYTES, _PRICE_MICROLAMPORTS) + [
            transfer({"from_pubkey": fuse, "to_pubkey": audit.wallet, "lamports": lamports})
            for fuse, lamports in amounts.items()
        ]
        recent = await _retried(self._node.latest_blockhash)
        message = Message.new_with_blockhash(instructions, audit.wallet, recent.hash)
        order = Order(
            nonce=secrets.randbits(62),
            run=NO_RUN,
            model=NO_RUN.address,
            opener=NO_RUN.address,
            wallet=audit.wallet,
            first_turn=0,
            turn_count=0,
            price_microlamports=_PRICE_MICROLAMPORTS,
            fee_lamports=await _retried(lambda: self._node.fee_for(message)),
            tip_lamports=0,
            reward_lamports=0,
            route=Route.PLAIN,
            sponsored=False,
            transfers=tuple((fuse, -lamports) for fuse, lamports in amounts.items()),
        )
        transaction = Transaction([wallet, *fuses], message, recent.hash)
        signature, now = transaction.signatures[0], self._ledger.clock()
        signed = Signed(order, signature, recent.slot, recent.last_valid_height, now)
        return signed, bytes(transaction)

    async def _send_unsettled(self) -> bool:
        for nonce in list(self._unsettled):
            if wire := self._follower.wire(nonce):
                with suppress(ChainError):  # the same bytes go again until they land or expire
                    await self._node.send(wire)
        return not self._unsettled

    def _saw(self, event: Event) -> None:
        now = self._ledger.clock()
        match event:
            case StatusesRead(landings=landings):
                for landing in landings:
                    if landing.confirmed:
                        self._book(as_quoted(landing, now))
            case Lapsed(signed, proved):
                outcome = Outcome.EXPIRED if proved else Outcome.UNKNOWN
                self._book(Booking(signed, outcome, None, 0, 0, 0, now))
            case Audited():
                self._audits[event.wallet] = event
                self._swept[event.wallet].balance_lamports = event.balance_lamports
                for correction in event.corrections:
                    self._tally(correction.before, -1)
                    self._tally(correction.after, 1)
            case ReserveQuoted(lamports):
                self._reserve_lamports = lamports

    def _book(self, booking: Booking) -> None:
        self._ledger.book(booking)
        self._unsettled.discard(booking.signed.order.nonce)
        self._slot = max(self._slot, booking.slot or 0)
        self._tally(booking, 1)

    def _tally(self, booking: Booking, sign: int) -> None:
        order = booking.signed.order
        if order.nonce in self._ours:
            swept = self._swept[order.wallet]
            swept.fee_lamports += sign * booking.fee_lamports
            if booking.outcome is Outcome.WON:
                swept.returned_lamports -= sign * sum(lamports for _, lamports in order.transfers)


async def _retried(call: Callable[[], Awaitable[T]]) -> T:
    for _ in range(_TRIES - 1):
        with suppress(ChainError):
            return await call()
        await asyncio.sleep(_POLL_S)
    return await call()


async def _until(done: Callable[[], Awaitable[bool]]) -> None:
    try:
        async with asyncio.timeout(_EXPIRY_DEADLINE_S):
            while not await done():  # noqa: ASYNC110 (only the node can tell)
                await asyncio.sleep(_POLL_S)
    except TimeoutError:
        raise SweepError(
            f"the node has shown no transaction's end in {_EXPIRY_DEADLINE_S:g} s; "
            "check CRANKER_RPC_URL, then sweep again"
        ) from None
