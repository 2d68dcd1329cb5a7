"""From a node's JSON to typed values. Whatever does not fit raises BadReply."""

import binascii
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from solders.hash import Hash
from solders.message import MessageV1
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.transaction import VersionedTransaction

from cranker.chain.budget import MAX_COMPUTE_UNITS, requested_budget
from cranker.chain.errors import BadReply, Behind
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

T = TypeVar("T")

MAX_ACCOUNT_BYTES = 10 * 2**20

_U32_MAX = 2**32 - 1
_U64_MAX = 2**64 - 1
_I64_MAX = 2**63 - 1  # slots and amounts are stored in signed columns
_MAX_TRANSACTION_BYTES = 4096
_ERROR_NAME = re.compile(r"\w{1,64}", re.ASCII)


def whole(value: object, what: str = "the result", most: int = _I64_MAX) -> int:
    if type(value) is not int or not 0 <= value <= most:
        raise BadReply(f"{what} is not a whole number from 0 to {most}")
    return value


def fields(value: object, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BadReply(f"{what} is not an object")
    return value


def items(value: object, what: str, count: int | None = None) -> list[Any]:
    if not isinstance(value, list):
        raise BadReply(f"{what} is not a list")
    if count is not None and len(value) != count:
        raise BadReply(f"{what} has {len(value)} entries instead of {count}")
    return value


def _base58(value: object, what: str, decode: Callable[[str], T]) -> T:
    if isinstance(value, str) and len(value) <= 88:
        try:
            return decode(value)
        except Exception:  # solders has an unrelated error class for each type
            pass
    raise BadReply(f"{what} is not in base58, or has the wrong length")


_repeated_address = lru_cache(maxsize=64)(Pubkey.from_string)


def address(value: object) -> Pubkey:
    return _base58(value, "an address", Pubkey.from_string)


def signature(value: object) -> Signature:
    return _base58(value, "a signature", Signature.from_string)


def hash_value(value: object) -> Hash:
    return _base58(value, "a hash", Hash.from_string)


def _base64(value: object, what: str, most_bytes: int, length: int | None = None) -> bytes:
    """With a `length`, only a little more than that many bytes are decoded."""
    text, encoding = items(value, what, 2)
    if encoding != "base64" or not isinstance(text, str):
        raise BadReply(f"{what} is not in base64")
    if len(text) > (most_bytes + 2) // 3 * 4:
        raise BadReply(f"{what} is longer than {most_bytes} bytes")
    if length is not None:
        text = text[: (length // 3 + 1) * 4]
    try:
        return binascii.a2b_base64(text, strict_mode=True)
    except ValueError:
        raise BadReply(f"{what} is not in base64") from None


def in_context(result: object) -> tuple[int, object]:
    reply = fields(result, "the result")
    slot = whole(fields(reply.get("context"), "the context").get("slot"), "the context slot")
    if "value" not in reply:
        raise BadReply("the result has no value")
    return slot, reply["value"]


def account(value: object, length: int | None = None, offset: int = 0) -> Account:
    """Cuts the slice itself where the node sent the whole data."""
    entry = fields(value, "an account")
    end = None if length is None else offset + length
    data = _base64(entry.get("data"), "an account's data", MAX_ACCOUNT_BYTES, end)
    text: str = entry["data"][0]
    sent_bytes = len(text) // 4 * 3 - text[-2:].count("=")
    stated = entry.get("space")
    space = sent_bytes if stated is None else whole(stated, "space", MAX_ACCOUNT_BYTES)
    if length is not None and sent_bytes > length:
        data = data[offset:end]
    if length is None and sent_bytes != space:
        raise BadReply(f"an account of {space} bytes came with {sent_bytes}")
    return Account(
        lamports=whole(entry.get("lamports"), "a balance", _U64_MAX),
        owner=_base58(entry.get("owner"), "an owner", _repeated_address),
        data=data,
        space=space,
        executable=entry.get("executable") is True,
    )


def keyed_account(value: object, length: int) -> tuple[Pubkey, Account]:
    entry = fields(value, "a program's account")
    return address(entry.get("pubkey")), account(entry.get("account"), length)


def accounts(
    result: object, count: int, length: int | None, offset: int
) -> AtSlot[list[Account | None]]:
    slot, value = in_context(result)
    entries = items(value, "the list of accounts", count)
    return AtSlot(slot, [None if e is None else account(e, length, offset) for e in entries])


def program_accounts(result: object, length: int) -> AtSlot[dict[Pubkey, Account]]:
    slot, value = in_context(result)
    return AtSlot(slot, dict(keyed_account(e, length) for e in items(value, "the scan")))


def blockhash(result: object) -> Blockhash:
    slot, value = in_context(result)
    entry = fields(value, "the blockhash")
    height = whole(entry.get("lastValidBlockHeight"), "the last valid height")
    return Blockhash(hash_value(entry.get("blockhash")), height, slot)


def fee(result: object) -> int:
    _, value = in_context(result)
    if value is None:
        raise Behind("the node does not know the message's blockhash")
    return whole(value, "the fee")


def position(result: object) -> Position:
    entry = fields(result, "the epoch")
    slot = whole(entry.get("absoluteSlot"), "the slot")
    index, length = entry.get("slotIndex"), entry.get("slotsInEpoch")
    next_epoch_slot = None
    if index is not None and length is not None:
        next_epoch_slot = slot - whole(index, "the slot's index") + whole(length, "the epoch")
    return Position(slot, whole(entry.get("blockHeight"), "the height"), next_epoch_slot)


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


def _failure_in(entry: dict[str, Any]) -> Failure | None:
    # Taking a missing field for success would book a reward that nobody paid.
    if "err" not in entry:
        raise BadReply("a transaction's result does not say whether it failed")
    return failure(entry["err"])


def _status(value: object) -> Status:
    entry = fields(value, "a status")
    confirmed = entry.get("confirmationStatus") in ("confirmed", "finalized")
    return Status(whole(entry.get("slot"), "a status's slot"), _failure_in(entry), confirmed)


def statuses(result: object, count: int) -> AtSlot[list[Status | None]]:
    slot, value = in_context(result)
    entries = items(value, "the list of statuses", count)
    return AtSlot(slot, [None if entry is None else _status(entry) for entry in entries])


def simulation(result: object, account_count: int) -> Simulation:
    slot, value = in_context(result)
    entry = fields(value, "the simulation")
    failed = _failure_in(entry)
    units, loaded = entry.get("unitsConsumed"), entry.get("loadedAccountsDataSize")
    after = items(entry.get("accounts") or [None] * account_count, "accounts", account_count)
    return Simulation(
        slot=slot,
        failure=failed,
        units=0 if failed and units is None else whole(units, "the units consumed", _U32_MAX),
        loaded_bytes=None if loaded is None else whole(loaded, "the loaded size", _U32_MAX),
        logs=tuple(e for e in items(entry.get("logs") or [], "the log") if isinstance(e, str)),
        accounts=tuple(None if each is None else account(each) for each in after),
    )


def signature_infos(result: object) -> list[SignatureInfo]:
    entries = (fields(entry, "a signature's entry") for entry in items(result, "the history"))
    return [
        SignatureInfo(
            signature(entry.get("signature")),
            whole(entry.get("slot"), "a signature's slot"),
            failed=_failure_in(entry) is not None,
        )
        for entry in entries
    ]


def price_minimums(result: object) -> list[tuple[int, int]]:
    entries = (fields(entry, "a block's price") for entry in items(result, "the list of prices"))
    return sorted(
        (whole(e.get("slot"), "a slot"), whole(e.get("prioritizationFee"), "a price", _U64_MAX))
        for e in entries
    )


def landed_transaction(result: object) -> LandedTransaction | None:
    if result is None:
        return None
    entry = fields(result, "the transaction")
    meta = fields(entry.get("meta"), "the transaction's meta")
    wire = _base64(entry.get("transaction"), "the transaction", _MAX_TRANSACTION_BYTES)
    try:
        message = VersionedTransaction.from_bytes(wire).message
    except ValueError:
        raise BadReply("the transaction cannot be decoded") from None

    keys = list(message.account_keys)
    looked_up = fields(meta.get("loadedAddresses") or {}, "the loaded addresses")
    for kind in ("writable", "readonly"):
        keys += map(address, items(looked_up.get(kind, []), "the loaded addresses"))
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

    before, after = (
        [whole(each, "a balance", _U64_MAX) for each in items(meta.get(name), name, len(keys))]
        for name in ("preBalances", "postBalances")
    )
    if isinstance(message, MessageV1):
        compute_limit = min(message.config.compute_unit_limit or 0, MAX_COMPUTE_UNITS)
        priority_fee_lamports = message.config.priority_fee or 0
    else:
        compute_limit, priority_fee_lamports = requested_budget(instructions)
    return LandedTransaction(
        slot=whole(entry.get("slot"), "the transaction's slot"),
        failure=_failure_in(meta),
        fee_lamports=whole(meta.get("fee"), "the fee"),
        signer=signer,
        account_keys=tuple(keys),
        balance_changes={k: new - old for k, old, new in zip(keys, before, after, strict=True)},
        instructions=instructions,
        compute_limit=compute_limit,
        priority_fee_lamports=priority_fee_lamports,
    )
