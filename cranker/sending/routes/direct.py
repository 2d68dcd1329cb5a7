"""The route straight to the leaders, over QUIC. It costs no RPC call for a send."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Sequence

import structlog
from solders.keypair import Keypair

from cranker.chain import quic
from cranker.chain.errors import ChainError, RpcError, Unavailable
from cranker.chain.leaders import TpuAddress
from cranker.chain.node import Node
from cranker.chain.refusals import METHOD_NOT_FOUND
from cranker.chain.waking import Alarm
from cranker.clock import monotonic
from cranker.model.backoff import backoff_s
from cranker.model.constants import WINDOW_SLOTS
from cranker.sending.routes.directory import NO_SCHEDULE, Directory
from cranker.sending.routes.slots import SlotClock, target_slots

log = structlog.get_logger()

_OPEN_AHEAD_SLOTS = 16
_KEEP_AHEAD_SLOTS = 128  # a connection is kept for a leader whose next window is this near
_DIAL_INTERVAL_S = 7.5  # a validator admits 8 new connections a minute from one address
_LINGER_S = _DIAL_INTERVAL_S  # so a run that follows a short pause never waits to dial again
_FIRST_RETRY_S, _LONGEST_RETRY_S = 1.0, 300.0
_REPEAT_LOG_S = 3_600.0


class DirectRoute:
    """Keeps connections to the coming leaders while `want` is set. `slot_began` gives the slot."""

    calls_per_send = 0

    def __init__(
        self,
        node: Node,
        rpc_urls: Sequence[str],
        staked_key: Keypair | None = None,
        *,
        slot_s: Callable[[], float],
    ) -> None:
        self._directory = Directory(node, rpc_urls)
        self._configuration = quic.client_configuration(staked_key or Keypair())
        self._staked = staked_key is not None
        self._slot_s = slot_s
        self._clock = SlotClock()
        self._wanted_until = -math.inf
        self._connections: dict[TpuAddress, quic.Connection] = {}
        self._dialled_at: dict[TpuAddress, float] = {}
        self._tend_alarm, self._fetch_alarm = Alarm(), Alarm()
        self._fell_back_at: dict[str, float] = {}  # by cause
        self.interval_s = 0.0 if staked_key else quic.THROTTLE_PERIOD_S / quic.UNSTAKED_STREAMS
        self.handshakes: Counter[str] = Counter()  # "ok" or "failed"

    def want(self, wanted: bool) -> None:
        """Whether there is anything to turn."""
        was_active = self._active
        self._wanted_until = (
            math.inf if wanted else min(self._wanted_until, monotonic() + _LINGER_S)
        )
        if wanted and not was_active:
            self._wake()

    def switch(self, rpc_urls: Sequence[str]) -> None:
        self._directory.switch(rpc_urls)
        self._wake()

    def slot_began(self, slot: int) -> None:
        was_lost = self._slot is None
        self._clock.began(slot, monotonic(), self._slot_s())
        if was_lost and self._active:
            self._wake()

    @property
    def open_connections(self) -> int:
        return sum(connection.up for connection in self._connections.values())

    @property
    def usable(self) -> bool:
        slot = self._slot
        return slot is not None and all(map(self._connection, (slot, slot + WINDOW_SLOTS)))

    async def send(self, wires: Sequence[bytes], *, next_leader_only: bool = False) -> None:
        """Those leaders that can be reached get the send, even if it raises for one that cannot."""
        if (slot := self._slot) is None:
            raise Unavailable("the current slot is not known")
        targets = list(map(self._connection, target_slots(slot, next_leader_only=next_leader_only)))
        for connection in dict.fromkeys(filter(None, targets)):
            connection.send(wires)
        if not all(targets[: 1 if next_leader_only else 2]):
            raise Unavailable("there is no connection to the current or the next leader")

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._keep_directory())
                while True:
                    self._tend(tasks)
                    await self._tend_alarm.wait(self._pause_s if self._active else None)
        finally:
            self._close_all_but(set())

    @property
    def _active(self) -> bool:
        return monotonic() < self._wanted_until

    @property
    def _slot(self) -> int | None:
        return self._clock.slot(monotonic(), self._slot_s())

    @property
    def _pause_s(self) -> float:
        return min(1.0, 2 * self._slot_s())

    def _wake(self) -> None:
        self._tend_alarm.ring()
        self._fetch_alarm.ring()

    def _connection(self, slot: int) -> quic.Connection | None:
        address = self._directory.address(slot)
        connection = None if isinstance(address, str) else self._connections.get(address)
        return connection if connection and connection.up else None

    async def _keep_directory(self) -> None:
        failures = 0
        while True:
            await self._fetch_alarm.wait(self._pause_s if self._active else None)
            if (slot := self._slot) is None or not self._active:
                continue
            try:
                if await self._directory.refresh(slot):
                    self._tend_alarm.ring()
                    await asyncio.sleep(_FIRST_RETRY_S)  # however short a schedule the node gives
                failures = 0
            except ChainError as error:
                if self._directory.address(slot) == NO_SCHEDULE:  # else the old one still serves
                    self._fall_back(NO_SCHEDULE, str(error))
                missing = isinstance(error, RpcError) and error.code == METHOD_NOT_FOUND
                failures += 1
                retry_s = backoff_s(failures, _FIRST_RETRY_S, _LONGEST_RETRY_S)
                await asyncio.sleep(_LONGEST_RETRY_S if missing else retry_s)

    def _tend(self, tasks: asyncio.TaskGroup) -> None:
        """Dial the leaders that are near, keep those that return soon, and close the rest."""
        if not self._active:
            self._close_all_but(set())
            return
        for address, connection in list(self._connections.items()):
            connection.keep_alive()
            if connection.problem:
                log.debug("leader_lost", address=str(address), problem=connection.problem)
                del self._connections[address]
        if (slot := self._slot) is None:
            return
        coming = [
            self._directory.address(each)
            for each in range(slot - WINDOW_SLOTS, slot + _KEEP_AHEAD_SLOTS, WINDOW_SLOTS)
        ]
        if coming[1] != NO_SCHEDULE:
            # The last leader's is kept too, since what was sent to it may still be on its way.
            self._close_all_but(set(coming))
        now = monotonic()
        self._dialled_at = {a: t for a, t in self._dialled_at.items() if now - t < _DIAL_INTERVAL_S}
        for target in coming[1 : 2 + _OPEN_AHEAD_SLOTS // WINDOW_SLOTS]:
            if isinstance(target, str):
                if target != NO_SCHEDULE:
                    self._fall_back(target)
            elif target not in self._connections and target not in self._dialled_at:
                self._dialled_at[target] = now
                tasks.create_task(self._dial(target))

    async def _dial(self, address: TpuAddress) -> None:
        try:
            connection = await quic.connect(address, self._configuration, staked=self._staked)
        except Unavailable as error:
            self.handshakes["failed"] += 1
            self._fall_back("a leader cannot be reached", f"{address}: {error}")
        else:
            self.handshakes["ok"] += 1
            self._connections[address] = connection
            self._tend_alarm.ring()

    def _close_all_but(self, kept: set[TpuAddress | str]) -> None:
        for address in self._connections.keys() - kept:
            self._connections.pop(address).end()

    def _fall_back(self, cause: str, detail: str = "") -> None:
        """Each cause is logged once, and again only after an hour without it."""
        now = monotonic()
        if now - self._fell_back_at.get(cause, -math.inf) > _REPEAT_LOG_S:
            problem = f"{cause}: {detail}" if detail else cause
            log.info("direct_unavailable", problem=problem, meaning="those sends go by RPC")
        self._fell_back_at[cause] = now
