"""What the client raises. No message holds a URL, or a sentence that a node wrote."""

import json
from contextlib import suppress

from cranker.curta.errors import ProgramError, error_name


class ClientError(Exception):
    """The base of the client's errors."""


class RpcError(ClientError):
    """The endpoint failed. A transaction that was already sent may still land."""


class NotFound(ClientError):
    """The address holds no account of the kind that was asked for."""


class Declined(ClientError):
    """`approve` said no, and nothing was sent."""


class Refused(ClientError):
    """The call cannot succeed, or it failed or expired. `code` is the program's error, if any."""

    def __init__(self, message: str, code: ProgramError | None = None) -> None:
        super().__init__(message)
        self.code = code


_MEANING = {
    ProgramError.INVALID_AUTHORITY: "this key may not do that",
    ProgramError.INVALID_STATE: "the run or model is not in a state that allows it",
    ProgramError.INVALID_CONFIG: "the configuration, prompt or token count is not supported",
    ProgramError.INVALID_WEIGHTS: "the sections do not fit the configuration, or are out of order",
    ProgramError.HASH_MISMATCH: "the sections do not have the declared hash",
    ProgramError.INSUFFICIENT_FUNDS: "an account holds too few lamports",
}


def refusal(what: str, error: object) -> Refused:
    """`error` is a transaction's, as JSON-RPC shows it."""
    match error:
        case {"InstructionError": [_, {"Custom": int(number)}]}:
            with suppress(ValueError):
                code = ProgramError(number)
                meaning = f": {_MEANING[code]}" if code in _MEANING else ""
                return Refused(f"{what} with {error_name(code)}{meaning}", code)
    return Refused(f"{what} with {json.dumps(error)[:120]}")
