"""The leader schedule, the validators' contacts and our stake, fetched seldom and kept."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence

from solders.pubkey import Pubkey

from cranker.chain.errors import ChainError, RpcError
from cranker.chain.rpc.node import Node
from cranker.chain.tpu.leaders import Contact, Schedule, TpuAddress, may_dial
from cranker.chain.wakeup import Wakeup
from cranker.clock import monotonic
from cranker.model.backoff import backoff_s
from cranker.model.constants import WINDOW_SLOTS
from cranker.model.leaders import UNKNOWN_CLIENT
from cranker.rpc.refusals import METHOD_NOT_FOUND

# The most that a node gives; but it knows only this epoch and the next, and they may be short.
_SCHEDULE_SLOTS = 5_000, 256, 32
_CONTACTS_LIFE_S = 1_800.0  # the reply is megabytes on a public cluster
_FIRST_RETRY_S, _LONGEST_RETRY_S = 1.0, 30.0
_LONGEST_DOUBT_S = 300.0  # some leader is always out of reach, and that is no news
_IDLE_RETRY_S = 600.0
_LEAST_STAKE_SHARE = 1 / 50_000  # below this, Agave treats a key as unstaked
_MAX_CLIENTS, _OTHER_CLIENT = 32, "other"

NO_SCHEDULE = "the leader schedule is not known"
NO_CONTACTS = "the leaders' addresses are not known"
NO_ADDRESS = "a leader announces no QUIC address"
FORBIDDEN_ADDRESS = "a leader's address is not public, and is not dialled"


class _Errand:
    """One kind of fetch, which grows rarer while it fails or brings nothing that helps."""

    def __init__(self) -> None:
        self.wakeup = Wakeup()
        self._tried_at = -math.inf
        self._fruitless = 0

    def may_go(self, *, busy: bool, longest_s: float = _LONGEST_RETRY_S) -> bool:
        gap_s = backoff_s(max(1, self._fruitless), _FIRST_RETRY_S, longest_s)
        return monotonic() - self._tried_at >= (gap_s if busy else _IDLE_RETRY_S)

    def went(self, *, helped: bool) -> None:
        self._tried_at, self._fruitless = monotonic(), 0 if helped else self._fruitless + 1


class Directory:
    """Kept while idle too, so that a new run waits for a handshake and for nothing else."""

    def __init__(self, node: Node, rpc_urls: Sequence[str], identity: Pubkey | None = None) -> None:
        self.staked = False  # whether `identity` has enough stake to count
        self._node, self._rpc_urls, self._identity = node, rpc_urls, identity
        self._slot, self._busy = 0, False
        self._schedule = Schedule()
        self._contacts: dict[str, Contact] = {}
        self._verdicts: dict[str, TpuAddress | str] = {}
        self._clients: set[str] = set()
        self._doubted: set[str] = set()
        self._contacts_at = self._stake_at = -math.inf
        self._errands = _Errand(), _Errand(), _Errand()

    def switch(self, rpc_urls: Sequence[str]) -> None:
        """What one node said is not judged by the address of another."""
        self._rpc_urls = rpc_urls
        self._contacts, self._verdicts, self._contacts_at = {}, {}, -math.inf

    def leader(self, slot: int) -> str | None:
        return self._schedule.leader(slot)

    def client(self, leader: str) -> str:
        """Strangers choose the names, so only the first few are told apart."""
        contact = self._contacts.get(leader)
        client = contact.client if contact and contact.client else UNKNOWN_CLIENT
        if len(self._clients) < _MAX_CLIENTS:
            self._clients.add(client)
        return client if client in self._clients else _OTHER_CLIENT

    def address(self, slot: int) -> TpuAddress | str:
        """Where this slot's leader may be dialled, or why it cannot be."""
        if (leader := self.leader(slot)) is None:
            return NO_SCHEDULE
        if self._contacts_at == -math.inf:
            return NO_CONTACTS
        if leader not in self._contacts or not (address := self._contacts[leader].address):
            return NO_ADDRESS
        if leader not in self._verdicts:
            allowed = may_dial(address, self._rpc_urls)
            self._verdicts[leader] = address if allowed else FORBIDDEN_ADDRESS
        return self._verdicts[leader]

    def doubt(self, slot: int) -> None:
        """This slot's leader may have moved."""
        if leader := self.leader(slot):
            self._doubted.add(leader)

    def reach(self, slot: int, *, busy: bool) -> None:
        """Have `run` fetch whatever is due at this slot."""
        self._slot, self._busy = slot, busy
        if self.leader(slot) not in self._contacts:
            self.doubt(slot)
        for errand in self._errands:
            errand.wakeup.notify()

    async def refresh(self, slot: int) -> None:
        """Fetch the schedule and the contacts now. Raises ChainError."""
        self._slot = slot
        await self._fetch_schedule()
        await self._fetch_contacts()

    async def run(self, changed: Callable[[], None], failed: Callable[[str, str], None]) -> None:
        """`failed` is given what is not known, and why."""

        async def keep(
            errand: _Errand, is_due: Callable[[_Errand], bool], fetch: Callable[[], Awaitable[bool]]
        ) -> None:
            while await errand.wakeup.wait():
                if not is_due(errand):
                    continue
                try:
                    errand.went(helped=await fetch())
                    changed()
                except ChainError as error:
                    errand.went(helped=False)
                    if (lack := self.address(self._slot)) == lacks.get(errand):
                        failed(str(lack), str(error))

        schedule, contacts, stake = self._errands
        lacks = {schedule: NO_SCHEDULE, contacts: NO_CONTACTS}
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(keep(schedule, self._schedule_is_due, self._fetch_schedule))
            tasks.create_task(keep(contacts, self._contacts_are_due, self._fetch_contacts))
            tasks.create_task(keep(stake, self._stake_is_due, self._fetch_stake))

    def _schedule_is_due(self, errand: _Errand) -> bool:
        return not self._schedule.is_fresh(self._slot) and errand.may_go(busy=self._busy)

    def _contacts_are_due(self, errand: _Errand) -> bool:
        wanted = bool(self._doubted) or monotonic() - self._contacts_at > _CONTACTS_LIFE_S
        longest_s = _LONGEST_DOUBT_S if self._contacts else _LONGEST_RETRY_S
        return wanted and errand.may_go(busy=self._busy, longest_s=longest_s)

    def _stake_is_due(self, errand: _Errand) -> bool:
        wanted = self._identity is not None and monotonic() - self._stake_at > _CONTACTS_LIFE_S
        return wanted and errand.may_go(busy=self._busy)

    async def _fetch_schedule(self) -> bool:
        # From a window before, since the slot that we are given may yet step back.
        first_slot = max(0, self._slot - self._slot % WINDOW_SLOTS - WINDOW_SLOTS)
        for count in _SCHEDULE_SLOTS:
            try:
                self._schedule = await self._node.slot_leaders(first_slot, count)
                break
            except RpcError as error:
                if error.code == METHOD_NOT_FOUND or count == _SCHEDULE_SLOTS[-1]:
                    raise
        return True

    async def _fetch_contacts(self) -> bool:
        """Whether it helped: it was not fetched for a doubt, or a doubted leader has moved."""
        rpc_urls, heard = self._rpc_urls, await self._node.contacts()
        if rpc_urls is not self._rpc_urls:
            return True
        # A node that has just started knows few validators.
        old, leaders = self._contacts, set(self._schedule.leaders)
        self._contacts = {key: old[key] for key in old.keys() & leaders} | heard
        doubted, self._doubted = self._doubted, set()
        self._verdicts, self._contacts_at = {}, monotonic()
        return not doubted or any(self._contacts.get(key) != old.get(key) for key in doubted)

    async def _fetch_stake(self) -> bool:
        stakes = await self._node.stakes()
        ours = stakes.get(str(self._identity), 0)
        self.staked = ours > 0 and ours >= _LEAST_STAKE_SHARE * sum(stakes.values())
        self._stake_at = monotonic()
        return True
