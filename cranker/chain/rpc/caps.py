"""Reads a list of keys in parts, and learns how many a provider takes in one call."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

import structlog

from cranker.chain.errors import Behind, ChainError, RpcError, TooManyKeys
from cranker.chain.replies import AtSlot
from cranker.clock import monotonic
from cranker.rpc.refusals import METHOD_NOT_FOUND, NO_HISTORY

K = TypeVar("K")
V = TypeVar("V")

ReadPart = Callable[[Sequence[K], int | None], Awaitable[AtSlot[list[V]]]]  # keys, least slot

_REMEMBER_S = 300.0  # a plan may be upgraded, or a cap may have been a misreading
_TRIES_FOR_ONE_SLOT = 5

log = structlog.get_logger()


class KeyCap:
    def __init__(self, method: str, most: int) -> None:
        self._method, self._most = method, most
        self._cap, self._cap_until = most, -math.inf

    async def read(
        self,
        keys: Sequence[K],
        read_part: ReadPart[K, V],
        min_slot: int | None,
        *,
        one_slot: bool = False,
    ) -> AtSlot[list[V]]:
        """The slot is the lowest of the parts'. With `one_slot` they are all of that slot."""
        size = self._cap if monotonic() < self._cap_until else self._most
        try:
            return await self._in_parts(keys, size, read_part, min_slot, one_slot)
        except ChainError as error:
            size = await self._find_size(keys[:size], read_part, error)
        return await self._in_parts(keys, size, read_part, min_slot, one_slot)

    async def _in_parts(
        self,
        keys: Sequence[K],
        size: int,
        read_part: ReadPart[K, V],
        min_slot: int | None,
        one_slot: bool,
    ) -> AtSlot[list[V]]:
        if len(keys) <= size:
            return await read_part(keys, min_slot)
        parts = [keys[at : at + size] for at in range(0, len(keys), size)]
        reads = await _all([read_part(part, min_slot) for part in parts])
        for _ in range(_TRIES_FOR_ONE_SLOT):
            slots = {each.slot for each in reads}
            if len(slots) == 1 or not one_slot:
                return AtSlot(min(slots), [value for each in reads for value in each.value])
            late = [place for place, each in enumerate(reads) if each.slot < max(slots)]
            again = await _all([read_part(parts[place], max(slots)) for place in late])
            for place, read in zip(late, again, strict=True):
                reads[place] = read
        raise Behind(f"{self._method}: the parts of one read keep coming from different slots")

    async def _find_size(
        self, keys: Sequence[K], read_part: ReadPart[K, V], error: ChainError
    ) -> int:
        """Try ever fewer of the refused keys. Raises the error if their number is not its cause."""
        refusal, size = error.refusal, len(keys)
        # A refusal that names no cause is put down to the size only if it comes twice.
        repeated = False
        while size > 1 and refusal and refusal.code not in (METHOD_NOT_FOUND, NO_HISTORY):
            size = _smaller(size, refusal) if repeated or isinstance(refusal, TooManyKeys) else size
            try:
                await read_part(keys[:size], None)
            except ChainError as again:
                refusal, repeated = again.refusal, True
                continue
            if size < len(keys):
                if size != self._cap:
                    log.info("key_cap_learnt", method=self._method, keys=size)
                self._cap, self._cap_until = size, monotonic() + _REMEMBER_S
            return size
        raise error


def _smaller(size: int, refusal: RpcError) -> int:
    named = refusal.cap if isinstance(refusal, TooManyKeys) else None
    return named if named and named < size else size // 2


async def _all(calls: list[Awaitable[V]]) -> list[V]:
    """Like gather, but the first failure ends the rest."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
