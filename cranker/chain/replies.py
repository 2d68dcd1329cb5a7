"""A node's replies, as typed values."""

from collections.abc import Mapping
from typing import Generic, NamedTuple, TypeVar

from msgspec import Struct
from solders.hash import Hash
from solders.pubkey import Pubkey
from solders.signature import Signature

T_co = TypeVar("T_co", covariant=True)


class AtSlot(Struct, Generic[T_co], frozen=True):
    slot: int
    value: T_co


class Account(Struct, frozen=True):
    lamports: int
    owner: Pubkey
    data: bytes  # only the slice that was asked for
    space: int  # the whole data's length
    executable: bool


class Blockhash(Struct, frozen=True):
    hash: Hash
    last_valid_height: int
    slot: int


class Failure(Struct, frozen=True):
    """Why a transaction failed. For an instruction's error, `name` is the inner one."""

    name: str
    instruction: int | None = None
    code: int | None = None  # the program's own, when `name` is "Custom"


class Status(Struct, frozen=True):
    slot: int
    failure: Failure | None
    confirmed: bool


class Position(Struct, frozen=True):
    slot: int
    block_height: int | None  # None if the node counts more blocks than slots
    next_epoch_slot: int | None = None  # None if the node does not say


class Simulation(Struct, frozen=True):
    slot: int
    failure: Failure | None
    units: int
    loaded_bytes: int | None
    logs: tuple[str, ...]
    accounts: tuple[Account | None, ...]  # one for each that was asked for; None after a failure
    fee_lamports: int | None = None  # older nodes do not say


class SignatureInfo(Struct, frozen=True):
    signature: Signature
    slot: int
    failed: bool
    block_time: int | None = None  # Unix seconds


class LandedInstruction(NamedTuple):
    program: Pubkey
    accounts: tuple[Pubkey, ...]
    data: bytes


class LandedTransaction(Struct, frozen=True):
    slot: int
    failure: Failure | None
    fee_lamports: int
    signer: Pubkey  # the fee payer
    account_keys: tuple[Pubkey, ...]  # those from lookup tables included
    balance_changes: Mapping[Pubkey, int]  # for every key, the fee included
    instructions: tuple[LandedInstruction, ...]
    compute_limit: int
    priority_fee_lamports: int
    block_time: int | None = None  # Unix seconds


class CallMade(Struct, frozen=True):
    """One request to one endpoint.

    `result` is "ok", "error", "behind", "rate_limited", "bad_reply", "unavailable" or "timeout";
    or "abandoned" when the answer was no longer needed.
    """

    endpoint_label: str
    method: str
    result: str
    seconds: float


class EndpointView(Struct, frozen=True):
    label: str
    healthy: bool  # on our cluster, and answering
    latency_s: float | None
    slot: int | None  # the highest that it has lately reported
    lag_slots: int  # behind the other endpoints
    wrong_cluster: bool
    request_rate: float | None  # a second, set or learnt; None: no limit is known
    send_rate: float | None
    problem: str  # why it is not healthy; empty when it is
