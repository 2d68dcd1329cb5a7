"""The JSON of the replies that the client reads, declared. Unused fields are left out."""

from typing import Any, Generic, TypeVar

import msgspec
from solders.pubkey import Pubkey

T = TypeVar("T")


def decoded(value: object, shape: type[T]) -> T:
    """Raises msgspec.ValidationError if the value does not fit."""
    return msgspec.convert(value, shape, dec_hook=lambda _, text: Pubkey.from_string(text))


class _Reply(msgspec.Struct, rename="camel"):
    pass


class Context(_Reply):
    slot: int


class InContext(_Reply, Generic[T]):
    context: Context
    value: T


class Account(_Reply):
    lamports: int
    owner: Pubkey
    data: tuple[bytes, str]


class KeyedAccount(_Reply):
    pubkey: Pubkey
    account: Account


class Blockhash(_Reply):
    blockhash: Pubkey  # 32 bytes in base58 too, and its parser raises a plain ValueError
    last_valid_block_height: int


class Epoch(_Reply):
    absolute_slot: int
    block_height: int


class Status(_Reply):
    slot: int
    confirmation_status: str | None
    err: Any  # required, so that its absence is not taken for success


class Meta(_Reply):
    err: Any


class Transaction(_Reply):
    slot: int
    meta: Meta


class Simulation(_Reply):
    err: Any
    units_consumed: int | None = None


class Price(_Reply):
    slot: int
    prioritization_fee: int
