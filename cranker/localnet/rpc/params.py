"""Reading a request's parameters, and refusing them as a validator would."""

import base64
import binascii
from collections.abc import Callable
from typing import Any, TypeVar

import base58
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.transaction import VersionedTransaction

from cranker.localnet.accounts import Stored
from cranker.localnet.transactions import Parsed, Unsanitary, parse

Json = dict[str, Any]
T = TypeVar("T")

COMMITMENTS = ("processed", "confirmed", "finalized")
_MAX_FILTERS = 4
_MAX_MEMCMP_BYTES = 128
_PACKET_BYTES, _V1_PACKET_BYTES, _V1_PREFIX = 1_232, 4_096, b"\x81"


class Refusal(Exception):
    """A JSON-RPC error."""

    def __init__(self, code: int, message: str, data: Json | None = None) -> None:
        super().__init__(message)
        self.error: Json = {"code": code, "message": message}
        if data is not None:
            self.error["data"] = data


def invalid(message: str) -> Refusal:
    return Refusal(-32602, message)


def typed(value: Any, kind: type[T]) -> T:
    if type(value) is not kind or (isinstance(value, int) and not 0 <= value < 2**64):
        expected = {int: "u64", str: "a string", list: "a sequence", bool: "a boolean"}
        raise invalid(f"Invalid params: invalid type, expected {expected.get(kind, 'a map')}.")
    return value


def option(config: Json, name: str, default: T) -> T:
    value = config.get(name)
    return default if value is None else typed(value, type(default))


def choice(config: Json, name: str, default: str, allowed: tuple[str, ...]) -> str:
    value = option(config, name, default)
    if value not in allowed:
        listed = ", ".join(f"`{each}`" for each in allowed)
        raise invalid(f"Invalid params: unknown variant `{value}`, expected one of {listed}.")
    return value


def required(params: list[Any], kind: type[T]) -> T:
    if not params:
        raise invalid("`params` should have at least 1 argument(s)")
    return typed(params[0], kind)


def optional(params: list[Any], index: int, default: T) -> T:
    absent = len(params) <= index or params[index] is None
    return default if absent else typed(params[index], type(default))


def config_at(params: list[Any], index: int) -> Json:
    return optional(params, index, {})


def at_most(items: list[Any], limit: int) -> list[Any]:
    if len(items) > limit:
        raise invalid(f"Too many inputs provided; max {limit}")
    return items


def fixed_bytes(text: Any, length: int) -> bytes:
    if len(typed(text, str)) > length * 11 // 8:
        raise invalid("Invalid param: WrongSize")
    try:
        raw = base58.b58decode(text)
    except ValueError:
        raise invalid("Invalid param: Invalid") from None
    if len(raw) != length:
        raise invalid("Invalid param: WrongSize")
    return raw


def pubkey(text: Any) -> Pubkey:
    try:
        return Pubkey.from_string(typed(text, str))
    except ValueError:
        return Pubkey(fixed_bytes(text, 32))  # slower, but says what is wrong


def signature(text: Any) -> Signature:
    try:
        return Signature.from_string(typed(text, str))
    except ValueError:
        return Signature.from_bytes(fixed_bytes(text, 64))


def binary(text: str, encoding: str) -> bytes:
    try:
        if encoding == "base64":
            return base64.b64decode(text, validate=True)
        return base58.b58decode(text)
    except (ValueError, binascii.Error) as error:
        raise invalid(f"invalid {encoding} encoding: {error}") from None


def wire_transaction(text: Any, config: Json) -> VersionedTransaction:
    encoding = option(config, "encoding", "base58")
    if encoding not in ("base58", "base64"):
        raise invalid(f"unsupported encoding: {encoding}. Supported encodings: base58, base64")
    if len(typed(text, str)) > 2 * _V1_PACKET_BYTES:
        raise invalid(f"{encoding} encoded VersionedTransaction too large: {len(text)} bytes")
    wire = binary(text, encoding)
    limit = _V1_PACKET_BYTES if wire.startswith(_V1_PREFIX) else _PACKET_BYTES
    if len(wire) > limit:
        size = f"{len(wire)} bytes (max: {limit} bytes)"
        raise invalid(f"decoded VersionedTransaction too large: {size}")
    try:
        return VersionedTransaction.from_bytes(wire)
    except ValueError as error:
        raise invalid(f"failed to deserialize VersionedTransaction: {error}") from None


def sanitized(transaction: VersionedTransaction) -> Parsed:
    try:
        return parse(transaction)
    except Unsanitary as error:
        raise invalid(f"invalid transaction: {error}") from None


def account_filter(config: Json) -> Callable[[Stored], bool]:
    filters: list[Any] = option(config, "filters", [])
    if len(filters) > _MAX_FILTERS:
        raise invalid(f"Too many filters provided; max {_MAX_FILTERS}")
    sizes, patterns = [], []
    for each in filters:
        if "dataSize" in typed(each, dict):
            sizes.append(typed(each["dataSize"], int))
        else:
            memcmp = typed(each.get("memcmp"), dict)
            patterns.append((typed(memcmp.get("offset"), int), _pattern(memcmp)))

    def matches(account: Stored) -> bool:
        for offset, pattern in patterns:
            if offset > account.size or account.read(offset, len(pattern)) != pattern:
                return False
        return not sizes or all(account.size == size for size in sizes)

    return matches


def _pattern(memcmp: Json) -> bytes:
    given: Any = memcmp.get("bytes")
    if isinstance(given, list):
        if any(typed(byte, int) > 255 for byte in given):
            raise invalid("Invalid params: invalid value, expected u8.")
        pattern = bytes(given)
    elif len(typed(given, str)) > 2 * _MAX_MEMCMP_BYTES:
        raise invalid("Invalid param: DataTooLarge")
    else:
        pattern = binary(given, choice(memcmp, "encoding", "base58", ("base58", "base64", "bytes")))
    if len(pattern) > _MAX_MEMCMP_BYTES:
        raise invalid("Invalid param: DataTooLarge")
    return pattern
