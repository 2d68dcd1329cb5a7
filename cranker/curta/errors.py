"""The program's error codes, and the error for data that cannot be decoded."""

from enum import IntEnum


class DecodeError(ValueError):
    """An account, instruction or event does not follow the protocol."""


class ProgramError(IntEnum):
    """The `Custom` codes with which the program fails."""

    INVALID_INSTRUCTION = 6000
    INVALID_ACCOUNT = 6001
    MISSING_SIGNATURE = 6002
    INVALID_OWNER = 6003
    INVALID_SIZE = 6004
    ALREADY_INITIALIZED = 6005
    INVALID_AUTHORITY = 6006
    INVALID_STATE = 6007
    INVALID_CONFIG = 6008
    INVALID_MODEL = 6009
    INVALID_WEIGHTS = 6010
    INVALID_OFFSET = 6011
    HASH_MISMATCH = 6012
    ARITHMETIC_OVERFLOW = 6013
    INSUFFICIENT_BUDGET = 6014
    STALE_TURN = 6015
    CORE_ERROR = 6016
    NOT_SETTLED = 6017
    INVALID_EVENT = 6018
    INSUFFICIENT_FUNDS = 6019


def error_name(code: int) -> str:
    """The name that the protocol gives a code, like `StaleTurn`, or else `Custom(code)`."""
    try:
        return ProgramError(code).name.title().replace("_", "")
    except ValueError:
        return f"Custom({code})"
