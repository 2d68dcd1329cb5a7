"""Checks a well-formed reply against what else its endpoint says, before anyone acts on it."""

from contextlib import suppress
from typing import TypeVar, cast

from cranker.chain.errors import Behind, RpcError
from cranker.chain.replies import (
    AtSlot,
    Blockhash,
    LandedTransaction,
    Position,
    SignatureInfo,
    Simulation,
)
from cranker.chain.rpc import parsing
from cranker.chain.rpc.endpoint import Endpoint
from cranker.chain.rpc.transport import Request
from cranker.clock import monotonic
from cranker.rpc.fate import LIFE_BLOCKS

T = TypeVar("T")

# Time to sign with it until the next is fetched, and for a leader to take the last of those turns.
_LEAST_BLOCKS_LEFT = 24
_USUAL_BLOCKS_LEFT = range(100, 200)  # of 150 when new
_MOST_BLOCKS_LEFT = 1_000

_PROCESSED = {"commitment": "processed"}
_EPOCH = Request("getEpochInfo", [_PROCESSED], parsing.position)
SLOT = Request("getSlot", [_PROCESSED], lambda result: AtSlot(parsing.whole(result), None))


async def vet(endpoint: Endpoint, value: object, asked_at: float) -> bool:
    """Raises a ChainError if the value must not be used. Returns whether the slot has jumped."""
    if isinstance(value, Blockhash):
        await _vet_blockhash(endpoint, value)
    match value:
        case AtSlot() | Simulation() | Blockhash() | Position():
            slot, past = value.slot, False
        case LandedTransaction():
            slot, past = value.slot, True
        case [SignatureInfo(), *_]:
            slot, past = max(each.slot for each in cast(list[SignatureInfo], value)), True
        case _:
            return False
    clock, jumped = endpoint.health.clock, False
    if not clock.fits(slot, asked_at, monotonic(), past=past):
        jumped = clock.slot is not None
        if witness := await _ask_if_offered(endpoint, SLOT):
            clock.set(witness.slot, monotonic())
        else:
            clock.doubt(slot, monotonic())
        if not clock.fits(slot, asked_at, monotonic(), past=past):
            raise Behind(f"a reply names slot {slot}, which the node's others do not bear out")
    if not past:
        endpoint.health.reached(slot, asked_at, monotonic())
    return jumped


async def _vet_blockhash(endpoint: Endpoint, blockhash: Blockhash) -> None:
    """The height is asked for only when what is known of it makes the blockhash look odd."""
    clock, last_height = endpoint.health.clock, blockhash.last_valid_height
    if clock.height is not None and last_height - clock.height in _USUAL_BLOCKS_LEFT:
        return
    if not (position := await _ask_if_offered(endpoint, _EPOCH)):
        return
    left = last_height - (position.block_height or 0)
    if last_height <= position.slot + _MOST_BLOCKS_LEFT and not 0 <= left <= _MOST_BLOCKS_LEFT:
        is_valid = Request("isBlockhashValid", [str(blockhash.hash), _PROCESSED], _is_true)
        if await _ask_if_offered(endpoint, is_valid):
            left = LIFE_BLOCKS  # so the height is wrong: some endpoints give the slot for it
    clock.set_height(last_height - left, position.slot)
    if left not in _USUAL_BLOCKS_LEFT:
        endpoint.health.shun("getLatestBlockhash", monotonic())  # another may have a fresher one
    if left > _MOST_BLOCKS_LEFT:
        raise Behind(f"a blockhash is said to last {left} blocks, which none does")
    if left < _LEAST_BLOCKS_LEFT:
        raise Behind(
            f"its blockhashes have expired, or almost, when they arrive ({left} blocks left); "
            "use another endpoint"
        )


async def _ask_if_offered(endpoint: Endpoint, request: Request[T]) -> T | None:
    if not endpoint.health.shuns(request.method, monotonic()):
        with suppress(RpcError):
            return await endpoint.ask(request)
    return None


def _is_true(result: object) -> bool:
    return isinstance(result, dict) and result.get("value") is True
