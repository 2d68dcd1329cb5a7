"""The JSON-RPC client for a Solana cluster, over all its configured endpoints."""

from base64 import b64encode
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self, TypeVar

from msgspec.structs import replace
from solders.commitment_config import CommitmentLevel
from solders.hash import Hash
from solders.message import Message, MessageV0
from solders.pubkey import Pubkey
from solders.rent import Rent
from solders.rpc import requests
from solders.rpc.config import (
    RpcContextConfig,
    RpcSignaturesForAddressConfig,
    RpcSignatureStatusConfig,
    RpcTransactionConfig,
)
from solders.signature import Signature
from solders.sysvar import RENT
from solders.transaction import Transaction, VersionedTransaction
from solders.transaction_status import UiTransactionEncoding

from cranker.chain.access import Access, as_access
from cranker.chain.errors import Behind
from cranker.chain.keys.secrets import endpoint_labels
from cranker.chain.pauses import Pauses
from cranker.chain.replies import (
    Account,
    AtSlot,
    Blockhash,
    CallMade,
    EndpointView,
    LandedTransaction,
    Position,
    SignatureInfo,
    Simulation,
    Status,
)
from cranker.chain.rpc import parsing
from cranker.chain.rpc.blocks import Included, parse_block
from cranker.chain.rpc.caps import KeyCap
from cranker.chain.rpc.endpoint import Endpoint
from cranker.chain.rpc.pool import Pool
from cranker.chain.rpc.rates import SEND_METHOD, Allowance
from cranker.chain.rpc.transport import (
    BULK,
    HOT,
    MAX_REPLY_BYTES,
    SLOW,
    Request,
    memcmp_filters,
    open_session,
    request_for,
)
from cranker.chain.tpu.leaders import (
    Contact,
    Schedule,
    parse_contacts,
    parse_schedule,
    parse_stakes,
)
from cranker.clock import monotonic

T = TypeVar("T")

MAX_ADDRESSES = 100
MAX_SIGNATURES = 256
MAX_BULK_REPLY_BYTES = 128 * 2**20

_MAX_LISTING_BYTES = 32 * 2**20
_RENT_BYTES = 17
_SEND = replace(HOT, deadline_s=3.0)
_HOT_READ_BYTES = 128 * 2**10
# Spelt out, since going through solders' type adds a tenth to the cost of our most frequent call.
_SEND_OPTIONS = {"encoding": "base64", "skipPreflight": True, "maxRetries": 0}
_AT_CONFIRMED = RpcContextConfig(CommitmentLevel.Confirmed)


class Node:
    """A cluster's RPC methods. Each answers within its deadline or raises a ChainError.

    `genesis` pins the cluster. Without it, the first of the URLs that answers decides.
    """

    def __init__(
        self,
        urls: Sequence[Access | str],
        *,
        request_rate: float | None = None,
        send_rate: float | None = None,
        observe: Callable[[CallMade], None] | None = None,
        received: Callable[[int], None] = lambda _bytes: None,
        genesis: Hash | None = None,
    ) -> None:
        self._accesses = [as_access(url) for url in urls]
        self._rates, self._genesis = (request_rate, send_rate), genesis
        self._observers = observe, received
        self._pauses = Pauses()
        self._pool = Pool([], genesis, self._pauses)
        self._address_cap = KeyCap("getMultipleAccounts", MAX_ADDRESSES)
        self._signature_cap = KeyCap("getSignatureStatuses", MAX_SIGNATURES)

    async def __aenter__(self) -> Self:
        self._session = open_session()
        self._pauses.__enter__()
        endpoints = self._new_endpoints(self._accesses, *self._rates)
        self._pool = Pool(endpoints, self._genesis, self._pauses)
        return self

    def _new_endpoints(self, accesses: Sequence[Access], *rates: float | None) -> list[Endpoint]:
        labels = endpoint_labels([access.url for access in accesses])
        return [
            Endpoint(each, label, self._session, Allowance(*rates), self._pauses, *self._observers)
            for each, label in zip(accesses, labels, strict=True)
        ]

    async def switch(
        self, accesses: Sequence[Access], request_rate: float | None, send_rate: float | None
    ) -> None:
        await self._pool.switch(self._new_endpoints(accesses, request_rate, send_rate))

    async def __aexit__(self, *_: object) -> None:
        self._pauses.__exit__()
        await self._pool.close()
        await self._session.close()

    @property
    def endpoints(self) -> list[EndpointView]:
        return [endpoint.view() for endpoint in self._pool.endpoints]

    @property
    def slot_read(self) -> int:
        """The highest slot that the latest replies have named."""
        return max((each.health.motion.slot for each in self._pool.admitted()), default=0)

    def admits(self, place: int) -> bool:
        """Whether the endpoint at this place in the list is known to be on our cluster."""
        return self._pool.endpoints[place].health.admitted

    def believes(self, slot: int) -> bool:
        """Whether a notification's slot fits what some endpoint has said. If so, it is noted."""
        now = monotonic()
        clocks = [each.health.clock for each in self._pool.admitted()]
        clocks = [clock for clock in clocks if clock.fits(slot, now, now)]
        for clock in clocks:
            clock.advance(slot, now)
        return bool(clocks)

    async def genesis_hash(self) -> Hash:
        return await self._pool.genesis_hash(SLOW)

    async def accounts(
        self,
        addresses: Sequence[Pubkey],
        *,
        length: int | None = None,
        offset: int = 0,
        commitment: str = "processed",
        min_slot: int | None = None,
        one_slot: bool = False,
        binding: bool = True,
    ) -> AtSlot[list[Account | None]]:
        """More addresses than a node takes in one call are read in parts, all at once.

        The slot is then the lowest of theirs. With `one_slot` they are all of that slot, or
        Behind is raised. A read from which nothing is booked is not `binding`: it saves the call
        that checks the cluster.
        """

        async def read(
            part: Sequence[Pubkey], min_slot: int | None
        ) -> AtSlot[list[Account | None]]:
            small = length is not None and length * len(part) <= _HOT_READ_BYTES
            request = Request(
                "getMultipleAccounts",
                [list(map(str, part)), _account_options(commitment, length, offset, min_slot)],
                partial(parsing.accounts, count=len(part), length=length, offset=offset),
                HOT if small else BULK,
                MAX_REPLY_BYTES if small else MAX_BULK_REPLY_BYTES,
                binding=binding and commitment != "processed",
            )
            return await self._read(request, min_slot)

        return await self._address_cap.read(addresses, read, min_slot, one_slot=one_slot)

    async def program_accounts(
        self,
        program: Pubkey,
        filters: Sequence[tuple[int, bytes]],
        *,
        length: int,
        min_slot: int | None = None,
    ) -> AtSlot[dict[Pubkey, Account]]:
        """The program's accounts that hold all these bytes at these offsets."""
        options = _account_options("processed", length, 0, min_slot)
        options |= {"filters": memcmp_filters(filters), "withContext": True}
        parse = partial(parsing.program_accounts, length=length)
        request = Request(
            "getProgramAccounts", [str(program), options], parse, BULK, MAX_BULK_REPLY_BYTES
        )
        return await self._read(request, min_slot)

    async def latest_blockhash(self, *, binding: bool = True) -> Blockhash:
        """Sign nothing with one that is not `binding`: its cluster has not been checked."""
        body = requests.GetLatestBlockhash(_AT_CONFIRMED)
        return await self._read(request_for(body, parsing.blockhash, binding=binding))

    async def fee_for(self, message: Message | MessageV0) -> int:
        """The node's fee for a message, which must carry a recent blockhash."""
        body = requests.GetFeeForMessage(message, CommitmentLevel.Processed)  # type: ignore[type-var]
        return await self._read(request_for(body, parsing.fee))

    async def rent_exempt_lamports(self, data_bytes: int) -> int:
        body = requests.GetMinimumBalanceForRentExemption(data_bytes)
        return await self._read(request_for(body, parsing.whole))

    async def reserve_lamports(self, min_slot: int) -> AtSlot[int]:
        """A wallet's rent-exempt minimum. The sysvar, unlike the method, comes with its slot."""
        read = await self.accounts([RENT], length=_RENT_BYTES, min_slot=min_slot)
        if (sysvar := read.value[0]) is None or len(sysvar.data) != _RENT_BYTES:
            return AtSlot(read.slot, await self.rent_exempt_lamports(0))
        return AtSlot(read.slot, Rent.from_bytes(sysvar.data).minimum_balance(0))

    async def simulate(
        self,
        transaction: Transaction | VersionedTransaction,
        *,
        accounts: Sequence[Pubkey] = (),
        min_slot: int | None = None,
    ) -> Simulation:
        options = _account_options("processed", None, 0, min_slot)
        options |= {"sigVerify": False, "replaceRecentBlockhash": True}
        if accounts:
            options["accounts"] = {"encoding": "base64", "addresses": list(map(str, accounts))}
        request = Request(
            "simulateTransaction",
            [_base64(bytes(transaction)), options],
            partial(parsing.simulation, account_count=len(accounts)),
            SLOW,
            MAX_BULK_REPLY_BYTES if accounts else MAX_REPLY_BYTES,
        )
        return await self._read(request, min_slot)

    async def statuses(
        self,
        signatures: Sequence[Signature],
        *,
        history: bool = False,
        min_slot: int | None = None,
    ) -> AtSlot[list[Status | None]]:
        """More signatures than a node takes in one call are read in parts, as accounts are."""

        async def read(
            part: Sequence[Signature], min_slot: int | None
        ) -> AtSlot[list[Status | None]]:
            body = requests.GetSignatureStatuses(part, RpcSignatureStatusConfig(history))
            parse = partial(parsing.statuses, count=len(part))
            request = request_for(body, parse, SLOW if history else HOT, binding=history)
            return await self._read(request, min_slot)

        return await self._signature_cap.read(signatures, read, min_slot)

    async def position(self) -> Position:
        body = requests.GetEpochInfo(_AT_CONFIRMED)
        return await self._read(request_for(body, parsing.position, binding=True))

    async def confirmed_slot(self) -> int:
        return await self._read(request_for(requests.GetSlot(_AT_CONFIRMED), parsing.whole))

    async def first_available_block(self) -> int:
        return await self._read(request_for(requests.GetFirstAvailableBlock(), parsing.whole, SLOW))

    async def signatures_for(
        self, address: Pubkey, *, limit: int, before: Signature | None = None
    ) -> list[SignatureInfo]:
        """Confirmed transactions that name the address, newest first."""
        options = RpcSignaturesForAddressConfig(
            before=before, limit=limit, commitment=CommitmentLevel.Confirmed
        )
        body = requests.GetSignaturesForAddress(address, options)
        return await self._read(request_for(body, parsing.signature_infos, SLOW, binding=True))

    async def transaction(self, signature: Signature) -> LandedTransaction | None:
        options = RpcTransactionConfig(
            UiTransactionEncoding.Base64,
            CommitmentLevel.Confirmed,
            max_supported_transaction_version=1,
        )
        body = requests.GetTransaction(signature, options)
        return await self._read(request_for(body, parsing.landed_transaction, SLOW))

    async def recent_price_minimums(self) -> list[tuple[int, int]]:
        """The lowest price in micro-lamports that each recent block took, oldest first."""
        body = requests.GetRecentPrioritizationFees([])
        return await self._read(request_for(body, parsing.price_minimums, SLOW))

    async def block(self, slot: int) -> Sequence[Included] | None:
        """A confirmed slot's block, which is megabytes on a public cluster."""
        options = {
            "commitment": "confirmed",
            "encoding": "base64",
            "maxSupportedTransactionVersion": 1,
            "rewards": False,
        }
        request = Request(
            "getBlock", [slot, options], parse_block, BULK, _MAX_LISTING_BYTES, raw=True
        )
        return await self._read(request)

    async def slot_leaders(self, first_slot: int, count: int) -> Schedule:
        parse = partial(parse_schedule, first_slot=first_slot)
        return await self._read(
            request_for(requests.GetSlotLeaders(first_slot, count), parse, SLOW)
        )

    async def contacts(self) -> dict[str, Contact]:
        """What each validator says of itself, by its identity."""
        request = request_for(requests.GetClusterNodes(), parse_contacts, BULK, _MAX_LISTING_BYTES)
        return await self._read(request)

    async def stakes(self) -> dict[str, int]:
        """The lamports staked on each validator, by its identity."""
        request = Request("getVoteAccounts", [], parse_stakes, BULK, _MAX_LISTING_BYTES)
        return await self._read(request)

    @property
    def send_interval_s(self) -> float:
        """The least gap between sends that some endpoint accepts; zero if no limit is known."""
        now = monotonic()
        endpoints = self._pool.send_targets(SEND_METHOD) or self._pool.endpoints
        return min((endpoint.allowance.send_interval_s(now) for endpoint in endpoints), default=0.0)

    async def send(self, wire: bytes) -> None:
        """Never waits for a rate limit, since a late turn is worse than one that was not sent."""
        params = [_base64(wire), _SEND_OPTIONS]
        await self._pool.send(Request(SEND_METHOD, params, parsing.signature, _SEND))

    async def _read(self, request: Request[T], min_slot: int | None = None) -> T:
        def parse(result: object) -> T:
            # Some nodes ignore minContextSlot, and some methods have none.
            value = request.parse(result)
            if min_slot and isinstance(value, AtSlot | Simulation) and value.slot < min_slot:
                raise Behind(f"the node is at slot {value.slot}, before {min_slot}")
            return value

        return await self._pool.read(replace(request, parse=parse))


def _account_options(
    commitment: str, length: int | None, offset: int, min_slot: int | None
) -> dict[str, Any]:
    options: dict[str, Any] = {"commitment": commitment, "encoding": "base64"}
    if length is not None:
        options["dataSlice"] = {"offset": offset, "length": length}
    if min_slot is not None:
        options["minContextSlot"] = min_slot
    return options


def _base64(data: bytes) -> str:
    return b64encode(data).decode()
