"""Checks a well-formed reply against what else its endpoint says, before anyone acts on it."""

from typing import Any, cast

from cranker.chain.errors import Behind, RpcError, Unavailable, WrongCluster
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
from cranker.chain.rpc.pool import GENESIS, SLOT, Pool
from cranker.chain.rpc.slots import AHEAD_SLOTS
from cranker.chain.rpc.transport import Request
from cranker.clock import monotonic
from cranker.rpc.fate import LIFE_BLOCKS

# Time to sign with it until the next is fetched, and for a leader to take the last of those turns.
_LEAST_BLOCKS_LEFT = 24
_USUAL_BLOCKS_LEFT = range(100, 200)  # of 150 when new
_MOST_BLOCKS_LEFT = 1_000

_EPOCH = Request("getEpochInfo", [{"commitment": "processed"}], parsing.position)


async def vet(
    pool: Pool, endpoint: Endpoint, request: Request[Any], value: object, asked_at: float
) -> None:
    """Raises a ChainError if the value must not be used."""
    if isinstance(value, Blockhash):
        await _vet_blockhash(endpoint, value)
    jumped = await _vet_slot(endpoint, value, asked_at)
    if jumped or request.binding:
        # Asked after the reply, so that a URL which changed clusters before it is found out.
        try:
            await pool.recheck_cluster(endpoint)
        except RpcError as error:  # which is no answer to the call that was made
            raise Unavailable(f"{GENESIS.method}: {error}") from None
    if not endpoint.admitted:
        raise WrongCluster(endpoint.problem)


async def _vet_slot(endpoint: Endpoint, value: object, asked_at: float) -> bool:
    """A surprising slot must be borne out by a second reply. Returns whether that happened."""
    match value:
        case AtSlot() | Simulation() | Blockhash() | Position():
            slot, past = value.slot, False
        case LandedTransaction():
            slot, past = value.slot, True
        case [SignatureInfo(), *_]:
            slot, past = max(each.slot for each in cast(list[SignatureInfo], value)), True
        case _:
            return False
    clock, jumped = endpoint.clock, False
    if not clock.fits(slot, asked_at, monotonic(), past=past):
        jumped = clock.slot is not None
        if (witness := await _second_opinion(endpoint, slot)) is not None:
            clock.set(witness, monotonic())
        if not clock.fits(slot, asked_at, monotonic(), past=past):
            raise Behind(f"a reply names slot {slot}, which the node's others do not bear out")
    if not past:
        endpoint.reached(slot, asked_at)
    return jumped


async def _second_opinion(endpoint: Endpoint, slot: int) -> int | None:
    if not endpoint.shuns(SLOT.method, monotonic()):
        try:
            return await endpoint.ask(SLOT)
        except RpcError:
            pass
    # Without getSlot, the call is made again and the two replies must agree.
    earlier, endpoint.doubted_slot = endpoint.doubted_slot, slot
    return slot if earlier is not None and abs(slot - earlier) <= AHEAD_SLOTS else None


async def _vet_blockhash(endpoint: Endpoint, blockhash: Blockhash) -> None:
    """The height is asked for only when what is known of it makes the blockhash look odd."""
    if endpoint.skipped_slots is not None:
        height = (endpoint.clock.slot or 0) - endpoint.skipped_slots
        if blockhash.last_valid_height - height in _USUAL_BLOCKS_LEFT:
            return
    if endpoint.shuns(_EPOCH.method, monotonic()):
        return
    try:
        position = await endpoint.ask(_EPOCH)
    except RpcError:
        return
    left = blockhash.last_valid_height - (position.block_height or 0)
    plausible = blockhash.last_valid_height <= position.slot + _MOST_BLOCKS_LEFT
    if plausible and not 0 <= left <= _MOST_BLOCKS_LEFT and await _is_valid(endpoint, blockhash):
        left = LIFE_BLOCKS  # so the height is wrong: some endpoints give the slot for it
    endpoint.skipped_slots = position.slot - (blockhash.last_valid_height - left)
    if left not in _USUAL_BLOCKS_LEFT:
        endpoint.shun("getLatestBlockhash", monotonic())  # another may have a fresher one
    if _LEAST_BLOCKS_LEFT <= left <= _MOST_BLOCKS_LEFT:
        return
    if left > _MOST_BLOCKS_LEFT:
        raise Behind(f"a blockhash is said to last {left} blocks, which none does")
    raise Behind(
        f"its blockhashes have expired, or almost, when they arrive ({left} blocks left); "
        "use another endpoint"
    )


async def _is_valid(endpoint: Endpoint, blockhash: Blockhash) -> bool:
    def parse(result: object) -> bool:
        return isinstance(result, dict) and result.get("value") is True

    params = [str(blockhash.hash), {"commitment": "processed"}]
    try:
        return await endpoint.ask(Request("isBlockhashValid", params, parse))
    except RpcError:
        return False
