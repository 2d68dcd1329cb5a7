"""Asks a node for the facts that decide a transaction's fate."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from solders.hash import Hash

from cranker.curta.client.rpc import CallFailed, Rpc
from cranker.rpc import shapes
from cranker.rpc.fate import Life, Search, Tip
from cranker.rpc.refusals import Refusal
from cranker.rpc.shapes import Status, decoded

MAX_SIGNATURES = 256

_PAUSE_S = 0.25  # backing off would let the node forget what it has not yet told us
_OPTIONAL_TRIES = 3
_OPTIONAL_DEADLINE_S = 10.0
_RECORD_OPTIONS = {"encoding": "base64", "maxSupportedTransactionVersion": 1}


class Lookup(NamedTuple):
    search: Search
    statuses: list[Status | None]


async def latest_blockhash(rpc: Rpc) -> tuple[Hash, Life]:
    read = partial(decoded, shape=shapes.Blockhash)
    latest = await rpc.read("getLatestBlockhash", [], read)
    return latest.blockhash, Life(rpc.read_slot, latest.last_valid_block_height)


class Tracer:
    def __init__(self, rpc: Rpc) -> None:
        self.rpc = rpc
        self.finds_ours = False  # its statuses have shown one of our transactions
        self._recent_work = False  # and without a search of history
        self._most_signatures = MAX_SIGNATURES

    async def tip(self) -> Tip:
        slot, height = 0, None
        with suppress(CallFailed):
            options = {"commitment": self.rpc.commitment}
            read = partial(decoded, shape=shapes.Epoch)
            epoch = await self.rpc.attempt("getEpochInfo", [options], read, _OPTIONAL_DEADLINE_S)
            slot, height = epoch.absolute_slot, epoch.block_height
        _, newest = await latest_blockhash(self.rpc)
        return Tip(max(slot, newest.slot), height, newest.last_valid_height)

    async def recent(self, signatures: Sequence[str]) -> Lookup:
        return await self.rpc.persist(partial(self._statuses, signatures, False), _PAUSE_S)

    async def deep(self, signatures: Sequence[str], since_slot: int) -> Lookup:
        """As far back towards `since_slot` as the node can see."""
        try:
            search, statuses = await self.rpc.persist(
                partial(self._statuses, signatures, True), _PAUSE_S, _OPTIONAL_TRIES
            )
        except CallFailed:
            return await self.recent(signatures)
        first_slot = search.first_slot
        if first_slot > since_slot and None in statuses:
            with suppress(CallFailed):
                oldest = await self.rpc.attempt("getFirstAvailableBlock", [], int)
                first_slot = min(first_slot, oldest)
        return Lookup(Search(first_slot, search.slot, reliable=True), statuses)

    async def recorded(self, signature: str) -> Status | None:
        """A second opinion, for nodes whose statuses leave transactions out."""

        def parse(result: object) -> Status:
            record = decoded(result, shapes.Transaction)
            return Status(record.meta.err, record.slot, self.rpc.commitment)

        params = [signature, {"commitment": self.rpc.commitment, **_RECORD_OPTIONS}]
        with suppress(CallFailed):
            return await self.rpc.attempt("getTransaction", params, parse, _OPTIONAL_DEADLINE_S)
        return None

    async def _statuses(self, signatures: Sequence[str], history: bool) -> Lookup:
        def parse(count: int, result: object) -> shapes.InContext[list[Status | None]]:
            reply = decoded(result, shapes.InContext[list[Status | None]])
            if len(reply.value) != count:
                raise ValueError("too many statuses, or too few")
            return reply

        slots, statuses = [], list[Status | None]()
        while part := signatures[len(statuses) : len(statuses) + self._most_signatures]:
            params = [part, {"searchTransactionHistory": history}]
            try:
                reply = await self.rpc.attempt(
                    "getSignatureStatuses", params, partial(parse, len(part))
                )
            except CallFailed as failure:
                if failure.refusal is not Refusal.TOO_MANY_KEYS or len(part) == 1:
                    raise
                self._most_signatures = len(part) // 2
            else:
                slots.append(reply.context.slot)
                statuses += reply.value
        self.finds_ours |= any(statuses)
        self._recent_work |= any(statuses) and not history
        first_slot = Search.of_recent(max(slots)).first_slot
        return Lookup(Search(first_slot, min(slots), self._recent_work), statuses)
