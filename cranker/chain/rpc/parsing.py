"""From a node's JSON, as `shapes` declares it, to our values. What does not fit raises BadReply."""

import binascii
import re
from typing import Any, TypeVar

import msgspec
from solders.hash import Hash
from solders.message import MessageV1
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.transaction import VersionedTransaction

from cranker.chain.compute_budget import requested_budget
from cranker.chain.errors import BadReply, Behind
from cranker.chain.keys.secrets import scrub
from cranker.chain.replies import (
    Account,
    AtSlot,
    Blockhash,
    Failure,
    LandedInstruction,
    LandedTransaction,
    Position,
    SignatureInfo,
    Simulation,
    Status,
)
from cranker.chain.rpc.slots import AHEAD_SLOTS
from cranker.model.constants import MAX_COMPUTE_UNITS
from cranker.rpc import shapes
from cranker.rpc.shapes import InContext

T = TypeVar("T")

_U32_MAX = 2**32 - 1
_U64_MAX = 2**64 - 1
_ERROR_NAME = re.compile(r"\w{1,64}", re.ASCII)


def decoded(value: object, shape: type[T]) -> T:
    try:
        return shapes.decoded(value, shape)
    except msgspec.ValidationError as error:
        raise BadReply(f"the reply is malformed: {ascii(scrub(str(error))[:200])[1:-1]}") from None


def _counted(entries: list[T], count: int) -> list[T]:
    if len(entries) != count:
        raise BadReply(f"a list has {len(entries)} entries instead of {count}")
    return entries


def whole(result: object) -> int:
    return decoded(result, shapes.Whole)


def signature(result: object) -> Signature:
    return decoded(result, Signature)


def hash_value(result: object) -> Hash:
    return decoded(result, Hash)


def _account(entry: shapes.Account, length: int | None = None, offset: int = 0) -> Account:
    """Cuts the slice itself where the node sent the whole data, and decodes little more."""
    text = entry.data[0]
    sent_bytes = len(text) // 4 * 3 - text[-2:].count("=")
    space = sent_bytes if entry.space is None else entry.space
    if length is None and sent_bytes != space:
        raise BadReply(f"an account of {space} bytes came with {sent_bytes}")
    wanted = text if length is None else text[: ((offset + length) // 3 + 1) * 4]
    try:
        data = binascii.a2b_base64(wanted, strict_mode=True)
    except ValueError:
        raise BadReply("an account's data is not in base64") from None
    if length is not None and sent_bytes > length:
        data = data[offset : offset + length]
    return Account(entry.lamports, entry.owner, data, space, entry.executable)


def accounts(
    result: object, count: int, length: int | None, offset: int
) -> AtSlot[list[Account | None]]:
    reply = decoded(result, InContext[list[shapes.Account | None]])
    entries = _counted(reply.value, count)
    return AtSlot(reply.context.slot, [_account(e, length, offset) if e else None for e in entries])


def program_accounts(result: object, length: int) -> AtSlot[dict[Pubkey, Account]]:
    # One entry at a time, so that a thread which decodes thousands lets the event loop in.
    reply = decoded(result, InContext[list[Any]])
    entries = (decoded(each, shapes.KeyedAccount) for each in reply.value)
    return AtSlot(reply.context.slot, {e.pubkey: _account(e.account, length) for e in entries})


def changed_account(result: object, length: int) -> tuple[int, Pubkey, Account]:
    reply = decoded(result, InContext[shapes.KeyedAccount])
    return reply.context.slot, reply.value.pubkey, _account(reply.value.account, length)


def blockhash(result: object) -> Blockhash:
    reply = decoded(result, InContext[shapes.Blockhash])
    return Blockhash(reply.value.blockhash, reply.value.last_valid_block_height, reply.context.slot)


def fee(result: object) -> int:
    lamports = decoded(result, InContext[shapes.Whole | None]).value
    if lamports is None:
        raise Behind("the node does not know the message's blockhash")
    return lamports


def position(result: object) -> Position:
    epoch = decoded(result, shapes.Epoch)
    height = epoch.block_height if epoch.block_height <= epoch.absolute_slot else None
    next_epoch_slot = None
    if epoch.slot_index is not None and epoch.slots_in_epoch is not None:
        next_epoch_slot = epoch.absolute_slot - epoch.slot_index + epoch.slots_in_epoch
    return Position(epoch.absolute_slot, height, next_epoch_slot)


def failure(error: object) -> Failure | None:
    """Anything but null is a failure, whether or not we know its name or shape."""
    match error:
        case None:
            return None
        case {"InstructionError": [int(index), inner]} if 0 <= index <= 255:
            match inner:
                case {"Custom": int(code)} if 0 <= code <= _U32_MAX:
                    return Failure("Custom", int(index), int(code))
            return Failure(_error_name(inner), int(index))
    return Failure(_error_name(error))


def _error_name(error: object) -> str:
    name = next(iter(error), None) if isinstance(error, dict) else error
    return name if isinstance(name, str) and _ERROR_NAME.fullmatch(name) else "Unknown"


def statuses(result: object, count: int) -> AtSlot[list[Status | None]]:
    reply = decoded(result, InContext[list[shapes.Status | None]])
    if any(each and each.slot > reply.context.slot + AHEAD_SLOTS for each in reply.value):
        raise Behind("a status is from a slot that the node has not reached")
    found = [_status(each) if each else None for each in _counted(reply.value, count)]
    return AtSlot(reply.context.slot, found)


def _status(entry: shapes.Status) -> Status:
    confirmed = entry.confirmation_status in ("confirmed", "finalized")
    return Status(entry.slot, failure(entry.err), confirmed)


def simulation(result: object, account_count: int) -> Simulation:
    reply = decoded(result, InContext[shapes.Simulation])
    entry = reply.value
    if entry.units_consumed is None and entry.err is None:
        raise BadReply("the simulation does not say how many units it used")
    after = _counted(entry.accounts, account_count) if entry.accounts else [None] * account_count
    return Simulation(
        slot=reply.context.slot,
        failure=failure(entry.err),
        units=entry.units_consumed or 0,
        loaded_bytes=entry.loaded_accounts_data_size,
        logs=tuple(entry.logs or ()),
        accounts=tuple(_account(each) if each else None for each in after),
        fee_lamports=entry.fee,
    )


def signature_infos(result: object) -> list[SignatureInfo]:
    entries = decoded(result, list[shapes.SignatureInfo])
    return [SignatureInfo(e.signature, e.slot, e.err is not None, e.block_time) for e in entries]


def price_minimums(result: object) -> list[tuple[int, int]]:
    entries = decoded(result, list[shapes.Price])
    return sorted((each.slot, min(each.prioritization_fee, _U64_MAX)) for each in entries)


def landed_transaction(result: object) -> LandedTransaction | None:
    if result is None:
        return None
    entry = decoded(result, shapes.Transaction)
    meta = entry.meta
    try:
        message = VersionedTransaction.from_bytes(entry.transaction[0]).message
    except ValueError:
        raise BadReply("the transaction cannot be decoded") from None

    looked_up = meta.loaded_addresses or shapes.LoadedAddresses()
    keys = [*message.account_keys, *looked_up.writable, *looked_up.readonly]
    try:
        signer = keys[0]
        instructions = tuple(
            LandedInstruction(
                keys[each.program_id_index], tuple(keys[i] for i in each.accounts), each.data
            )
            for each in message.instructions
        )
    except IndexError:
        raise BadReply("the transaction names an account that it does not list") from None

    before, after = _counted(meta.pre_balances, len(keys)), _counted(meta.post_balances, len(keys))
    if isinstance(message, MessageV1):
        compute_limit = min(message.config.compute_unit_limit or 0, MAX_COMPUTE_UNITS)
        priority_fee_lamports = message.config.priority_fee or 0
    else:
        compute_limit, priority_fee_lamports = requested_budget(instructions)
    return LandedTransaction(
        slot=entry.slot,
        failure=failure(meta.err),
        fee_lamports=meta.fee,
        signer=signer,
        account_keys=tuple(keys),
        balance_changes={k: new - old for k, old, new in zip(keys, before, after, strict=True)},
        instructions=instructions,
        compute_limit=compute_limit,
        priority_fee_lamports=priority_fee_lamports,
        block_time=entry.block_time,
    )
