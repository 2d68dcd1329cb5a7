"""A block's transactions as a leader saw them: the rank of each, and the space that it took."""

import threading
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
from solders.compute_budget import ID as COMPUTE_BUDGET_ID
from solders.message import Message, MessageV0, MessageV1
from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM_PROGRAM_ID
from solders.transaction import VersionedTransaction

from cranker.chain.compute_budget import SET_LIMIT, SET_LOADED_BYTES, SET_PRICE
from cranker.chain.errors import BadReply
from cranker.model.constants import MAX_COMPUTE_UNITS, MAX_LOADED_BYTES
from cranker.model.fees import priority_fee_lamports

_ENTRIES_A_STEP, _BYTES_A_STEP = 32, 256 * 2**10
_PAUSE_S = 0.0002
_VOTE_PROGRAM_ID = Pubkey.from_string("Vote111111111111111111111111111111111111111")


class Included(NamedTuple):
    rank: int | None  # None for a vote, which does not compete by rank
    cost_units: int  # really used


class _Meta(msgspec.Struct, rename="camel"):
    cost_units: Annotated[int, msgspec.Meta(ge=0, le=2**32)]


class _Entry(msgspec.Struct):
    transaction: tuple[bytes, str]
    meta: _Meta


class _Block(msgspec.Struct):
    transactions: list[msgspec.Raw]


_decode_block = msgspec.json.Decoder(_Block | None).decode
_decode_entry = msgspec.json.Decoder(_Entry).decode


def parse_block(text: Any) -> Sequence[Included] | None:
    """None if the node has no block to give, or one whose costs or transactions we cannot read."""
    if len(text) > _BYTES_A_STEP:
        _let_loop_run()
    try:
        block = _decode_block(text)
    except (msgspec.DecodeError, RecursionError):
        raise BadReply("the block is malformed") from None
    if block is None:
        return None
    included = []
    for place, each in enumerate(block.transactions):
        if len(text) > _BYTES_A_STEP and place % _ENTRIES_A_STEP == 0:
            _let_loop_run()
        try:
            entry = _decode_entry(each)
            message = VersionedTransaction.from_bytes(entry.transaction[0]).message
            included.append(Included(rank_of(message), entry.meta.cost_units))
        except (msgspec.DecodeError, ValueError, IndexError):
            return None
    return included


def _let_loop_run() -> None:
    """A thread that never waits makes the event loop queue for it after each system call."""
    threading.Event().wait(_PAUSE_S)


def rank_of(message: Message | MessageV0 | MessageV1) -> int | None:
    """What the leader earns for each million cost units that the message requests."""
    keys, header = message.account_keys, message.header
    calls = [(keys[each.program_id_index], each.data) for each in message.instructions]
    if any(program == _VOTE_PROGRAM_ID for program, _ in calls):
        return None
    if isinstance(message, MessageV1):
        config = message.config
        units = min(config.compute_unit_limit or 0, MAX_COMPUTE_UNITS)
        loaded_bytes = config.loaded_accounts_data_size_limit or 0
        priority_lamports = config.priority_fee or 0
    else:
        units, loaded_bytes, priority_lamports = _requested(calls)
    writable = (
        len(keys) - header.num_readonly_signed_accounts - header.num_readonly_unsigned_accounts
    )
    if isinstance(message, MessageV0):
        writable += sum(len(each.writable_indexes) for each in message.address_table_lookups)
    signatures = header.num_required_signatures
    cost = (
        720 * signatures
        + 300 * max(0, writable)
        + sum(len(data) for _, data in calls) // 4
        + units
        + 8 * -(-min(loaded_bytes, MAX_LOADED_BYTES) // 32_768)
    )
    return (priority_lamports + 2_500 * signatures) * 1_000_000 // (cost + 1)


def _requested(calls: Sequence[tuple[Pubkey, bytes]]) -> tuple[int, int, int]:
    """Compute units, loaded bytes and the priority fee in lamports."""
    asked = {
        data[:1]: int.from_bytes(data[1 : 9 if data[:1] == SET_PRICE else 5], "little")
        for program, data in calls
        if program == COMPUTE_BUDGET_ID
    }
    built_in = (COMPUTE_BUDGET_ID, SYSTEM_PROGRAM_ID)
    usual_units = sum(3_000 if program in built_in else 200_000 for program, _ in calls)
    units = min(asked.get(SET_LIMIT, usual_units), MAX_COMPUTE_UNITS)
    priority_lamports = priority_fee_lamports(asked.get(SET_PRICE, 0), units)
    return units, asked.get(SET_LOADED_BYTES, MAX_LOADED_BYTES), priority_lamports
