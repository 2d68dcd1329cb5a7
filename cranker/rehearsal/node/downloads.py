"""Copying accounts from the chain, in slices small enough not to hold up the event loop.

They go through the daemon's own Node, so its rate limits, failover and call counts cover them.
"""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace
from solders.pubkey import Pubkey
from solders.sysvar import CLOCK, RENT

from cranker import curta
from cranker.chain.accounts import ELF_OFFSET, deployed_slot, program_data_address
from cranker.chain.replies import Account, AtSlot
from cranker.chain.retries import with_retries
from cranker.chain.rpc.node import Node
from cranker.curta.runtime import FEATURE_BYTES, is_active, newer_features
from cranker.model.records import Footprint, RunKey
from cranker.rehearsal.trials import Subject
from cranker.rehearsal.workers.messages import Copied, Piece, RunCopy

SLICE_BYTES = 768 * 1024  # a mebibyte in base64

# Of runs on their way to a worker. It fits the largest account, which is held four times over.
_SLICES_IN_TRANSIT = 14


class Unsettled(Exception):
    """The accounts that were read disagree with each other. A retry may succeed."""


@dataclass(frozen=True, slots=True)
class Survey:
    """A model and the program's version, as read at one slot."""

    slot: int
    subject: Subject
    model: curta.Model

    @property
    def usable_slot(self) -> int:
        """A deployment takes effect one slot later; until then every simulation fails."""
        return self.slot + (self.subject.deployed_slot == self.slot)


def batches(footprint: Footprint, sections: Iterable[int], limit_bytes: int) -> Iterator[list[int]]:
    """Groups of sections within a size. One that is larger goes alone."""
    batch: list[int] = []
    for section in sections:
        if batch and sum(footprint.section_bytes[s] for s in (*batch, section)) > limit_bytes:
            yield batch
            batch = []
        batch.append(section)
    if batch:
        yield batch


def slices(footprint: Footprint, sections: Iterable[int]) -> Iterator[tuple[list[int], int]]:
    """The calls that fetch these sections: which accounts, from which offset."""
    for batch in batches(footprint, sections, SLICE_BYTES):
        for offset in range(0, footprint.section_bytes[batch[0]], SLICE_BYTES):
            yield batch, offset


class Downloads:
    def __init__(self, node: Node, program_id: Pubkey) -> None:
        self._node = node
        self._program_id = program_id
        self._program_data = program_data_address(program_id)
        self._genesis_hash = b""
        self._elf = -1, b""  # behind the slot that deployed it
        self._reading_elf = asyncio.Lock()
        self._transit = asyncio.Semaphore(_SLICES_IN_TRANSIT)
        self._transit_queue = asyncio.Lock()

    async def survey(self, model: Pubkey, min_slot: int) -> Survey:
        """The model and the program's version. Raises DecodeError if it is no sealed model."""
        addresses = [model, self._program_data, self._program_id]
        reply = await self._read(addresses, min_slot, length=curta.MODEL_BYTES)
        account, program_data, program = reply.value
        if account is None:
            raise curta.DecodeError(f"model {model} does not exist")
        decoded = curta.decode_model(account.data, owner=account.owner, program_id=self._program_id)
        if not decoded.sealed:
            raise curta.DecodeError(f"model {model} is not sealed")
        if program is None:
            raise Unsettled("the program does not exist")
        footprint = Footprint(
            tuple(section.address for section in decoded.sections),
            tuple(section.account_bytes for section in decoded.sections),
            (program_data or program).space,
        )
        # Under the older loaders a program has no ProgramData and never changes.
        version = deployed_slot(program_data.data) if program_data else 0
        return Survey(reply.slot, Subject(self._program_id, version, model, footprint), decoded)

    async def cache_scope(self, survey: Survey) -> bytes:
        self._genesis_hash = self._genesis_hash or bytes(
            await with_retries(self._node.genesis_hash)
        )
        names = bytes(self._program_id), bytes(survey.subject.model), survey.model.weights_hash
        return b"".join((self._genesis_hash, *names))

    async def elf(self, survey: Survey) -> bytes:
        """The surveyed version's code, or nothing if the program has no ProgramData."""
        version = survey.subject.deployed_slot
        async with self._reading_elf:
            if self._elf[0] != version:
                reply = await self._read([self._program_data], survey.slot, length=SLICE_BYTES)
                if (start := reply.value[0]) is None:
                    return b""
                data = await self._continue(self._program_data, start, reply.slot, ELF_OFFSET)
                if data is None or deployed_slot(data) != version:
                    raise Unsettled("the program was upgraded while it was read")
                self._elf = version, data[ELF_OFFSET:]
            return self._elf[1]

    async def features(self, survey: Survey) -> tuple[Pubkey, ...]:
        reply = await self._read(newer_features(), survey.slot, length=FEATURE_BYTES)
        return tuple(
            feature
            for feature, account in zip(newer_features(), reply.value, strict=True)
            if account and is_active(account.owner, account.data)
        )

    async def pieces(self, survey: Survey, sections: list[int], offset: int) -> tuple[Piece, ...]:
        """Raises DecodeError if an account is not what the model describes."""
        footprint = survey.subject.footprint
        addresses = [footprint.sections[section] for section in sections]
        reply = await self._read(addresses, survey.slot, offset=offset, length=SLICE_BYTES)
        pieces = []
        for section, account in zip(sections, reply.value, strict=True):
            size = footprint.section_bytes[section]
            expected = self._program_id, size, min(SLICE_BYTES, size - offset)
            if account is None or (account.owner, account.space, len(account.data)) != expected:
                raise curta.DecodeError(f"section {section} is not as its model describes it")
            pieces.append(Piece(section, offset, account.data))
        return tuple(pieces)

    @asynccontextmanager
    async def room_for(self, head: curta.RunHead) -> AsyncIterator[None]:
        """Waits until memory can hold a copy of this run. A run of one slice never waits."""
        async with AsyncExitStack() as held:
            if (count := -(-head.account_bytes // SLICE_BYTES)) > 1:
                async with self._transit_queue:  # two that each held a part could wait for ever
                    for _ in range(min(count, _SLICES_IN_TRANSIT)):
                        await held.enter_async_context(self._transit)
            yield

    async def run(self, run: RunKey, head: curta.RunHead, min_slot: int) -> RunCopy | None:
        """The run as it now stands, or None if it was closed."""
        addresses = [run.address, head.model, curta.config_address(self._program_id), RENT, CLOCK]
        reply = await self._read(addresses, min_slot, length=SLICE_BYTES)
        account, model, config, rent, clock = reply.value
        if account is None or self._head(run, account) is None:
            return None
        if model is None or config is None:
            raise Unsettled("the run's model or the Config account does not exist")
        account = await self._rest_of(run.address, account, reply.slot)
        if account is None or (latest := self._head(run, account)) is None:
            return None
        accounts = tuple(
            Copied(address, each.lamports, each.data)
            for address, each in zip(addresses, (account, model, config), strict=False)
        )
        return RunCopy(
            reply.slot, latest, accounts, rent.data if rent else None, clock.data if clock else None
        )

    async def head(self, run: RunKey, min_slot: int) -> curta.RunHead | None:
        reply = await self._read([run.address], min_slot, length=curta.RUN_HEAD_BYTES)
        return self._head(run, account) if (account := reply.value[0]) else None

    def _head(self, run: RunKey, account: Account) -> curta.RunHead | None:
        try:
            head = curta.decode_run_head(
                account.data, owner=account.owner, program_id=self._program_id
            )
        except curta.DecodeError:
            return None
        return head if head.opened_slot == run.opened_slot else None

    async def _rest_of(self, address: Pubkey, start: Account, slot: int) -> Account | None:
        """All of a run, of which the first slice has been read."""
        data = await self._continue(address, start, slot, curta.RUN_HEAD_BYTES)
        if data is not None:
            return replace(start, data=data)
        # Someone is turning it, so only a single reply can be consistent.
        return (await self._read([address], slot)).value[0]

    async def _continue(
        self, address: Pubkey, start: Account, slot: int, header_bytes: int
    ) -> bytes | None:
        """Read on from a first slice. None if the header shows that it changed meanwhile."""
        if len(start.data) >= start.space:
            return start.data
        parts = [start.data]
        for offset in range(len(start.data), start.space, SLICE_BYTES):
            reply = await self._read([address], slot, offset=offset, length=SLICE_BYTES)
            slot = reply.slot
            parts.append(account.data if (account := reply.value[0]) else b"")
        (after,) = (await self._read([address], slot, length=header_bytes)).value
        return b"".join(parts) if after and after.data == start.data[:header_bytes] else None

    async def _read(
        self,
        addresses: Sequence[Pubkey],
        min_slot: int,
        *,
        offset: int = 0,
        length: int | None = None,
    ) -> AtSlot[list[Account | None]]:
        return await with_retries(
            partial(self._node.accounts, addresses, offset=offset, length=length, min_slot=min_slot)
        )
