"""The route straight to the leaders, over QUIC. It costs no RPC call for a send."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import count

import structlog
from solders.keypair import Keypair

from cranker.chain.errors import Unavailable
from cranker.chain.rpc.node import Node
from cranker.chain.tpu import quic
from cranker.chain.tpu.leaders import TpuAddress
from cranker.chain.wakeup import Wakeup
from cranker.clock import monotonic
from cranker.model.constants import LEAD_SLOTS, WINDOW_SLOTS
from cranker.model.leaders import Window
from cranker.sending.routes.directory import NO_ADDRESS, NO_CONTACTS, NO_SCHEDULE, Directory
from cranker.sending.routes.peer import HANDSHAKE_INTERVAL_S, Peer
from cranker.sending.routes.slots import SlotClock

log = structlog.get_logger()

# Before a leader is given its turns: time for a far handshake, but not for a relayer to close the
# connection as idle, which some do after a second.
_DIAL_AHEAD_S = 0.8
_KEEP_AHEAD_SLOTS = 128  # a connection is kept for a leader whose next window is this near
_WINDOWS_SHOWN = 4
_LINGER_S = HANDSHAKE_INTERVAL_S  # so that short pauses never use up a leader's handshakes
_REPEAT_LOG_S = 3_600.0


def dial_ahead_slots(slot_s: float) -> int:
    return LEAD_SLOTS + round(_DIAL_AHEAD_S / slot_s)


class DirectRoute:
    """Knows the coming leaders, and connects to them on `want`. `slot_began` gives the slot."""

    def __init__(
        self,
        node: Node,
        rpc_urls: Sequence[str],
        staked_key: Keypair | None = None,
        *,
        slot_s: Callable[[], float],
    ) -> None:
        self._directory = Directory(node, rpc_urls, staked_key.pubkey() if staked_key else None)
        self._configuration = quic.client_configuration(staked_key or Keypair())
        self._slot_s = slot_s
        self._clock = SlotClock()
        self._wanted_until, self._dials = -math.inf, True
        self._peers: dict[TpuAddress, Peer] = {}
        self._numbers = count(1)
        self._live: set[int] = set()  # the connections that listeners last heard of
        self._listeners: list[Callable[[], None]] = []
        self._wakeup = Wakeup()
        self._fell_back_at: dict[str, float] = {}  # by cause
        self.handshakes: Counter[str] = Counter()  # "ok" or "failed"

    def want(self, wanted: bool, *, dial: bool = True) -> None:
        """Whether there is anything to turn, and whether it may go by this route."""
        lingers_until = min(self._wanted_until, monotonic() + _LINGER_S)
        self._wanted_until, self._dials = math.inf if wanted else lingers_until, dial
        self._wakeup.notify()

    def switch(self, rpc_urls: Sequence[str]) -> None:
        self._directory.switch(rpc_urls)
        self._wakeup.notify()

    def slot_began(self, slot: int) -> None:
        self._clock.began(slot, monotonic(), self._slot_s())
        self._wakeup.notify()

    def on_change(self, callback: Callable[[], None]) -> None:
        """Call this when a connection comes or goes, or the schedule or the addresses arrive."""
        self._listeners.append(callback)

    def windows(self) -> tuple[Window, ...]:
        """The window last heard of and the next three, as far as the schedule is known."""
        windows, slot = [], self._clock.heard_slot
        first = slot - slot % WINDOW_SLOTS
        for each in range(first, first + _WINDOWS_SHOWN * WINDOW_SLOTS, WINDOW_SLOTS):
            if (leader := self._directory.leader(each)) is None:
                break
            address, peer = self._directory.address(each), self._peer(each)
            window = Window(
                first_slot=each,
                leader=leader,
                client=self._directory.client(leader),
                address=str(address) if self._dials and not isinstance(address, str) else "",
                connection=peer.live_number if peer else 0,
                one_way_s=peer.one_way_s if peer else 0.0,
                interval_s=self.interval_s,
            )
            windows.append(window)
        return tuple(windows)

    def send_to(self, first_slot: int, wires: Sequence[bytes]) -> None:
        """Give that window's leader one stream for each, in order, or raise Unavailable."""
        if (connection := self._connection(first_slot)) is None:
            raise Unavailable("there is no connection to that leader")
        connection.send(wires)

    def doubt(self, first_slot: int) -> None:
        """That window's leader took direct sends and landed none, so its address may be stale."""
        self._directory.doubt(first_slot)
        self._wakeup.notify()

    @property
    def interval_s(self) -> float:
        return 0.0 if self._directory.staked else quic.THROTTLE_PERIOD_S / quic.UNSTAKED_STREAMS

    @property
    def open_connections(self) -> int:
        return sum(peer.live_number > 0 for peer in self._peers.values())

    @property
    def problem(self) -> str:
        """Why the current or the next leader is not connected; "" if both are."""
        if not self._active:
            return "nothing to turn" if self._dials else "it is off"
        if (slot := self._slot) is None:
            return "the current slot is not known"
        for each in (slot, slot + WINDOW_SLOTS):
            if isinstance(address := self._directory.address(each), str):
                return address
            if not self._connection(each):
                return peer.problem if (peer := self._peer(each)) and peer.problem else "dialling"
        return ""

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._directory.run(self._changed, self._fall_back))
                while True:
                    self._tend(tasks)
                    await self._wakeup.wait(min(1.0, self._slot_s()) if self._busy else None)
        finally:
            for peer in self._peers.values():
                peer.close()

    @property
    def _busy(self) -> bool:
        return monotonic() < self._wanted_until

    @property
    def _active(self) -> bool:
        return self._dials and self._busy

    @property
    def _slot(self) -> int | None:
        return self._clock.slot(monotonic(), self._slot_s())

    def _is_staked(self) -> bool:
        return self._directory.staked

    def _peer(self, slot: int) -> Peer | None:
        address = self._directory.address(slot)
        return None if isinstance(address, str) else self._peers.get(address)

    def _connection(self, slot: int) -> quic.Connection | None:
        peer = self._peer(slot)
        return peer.connection if peer and peer.live_number else None

    def _tend(self, tasks: asyncio.TaskGroup) -> None:
        slot = self._slot
        if slot is not None:
            self._directory.reach(slot, busy=self._busy)
        self._close_spent(slot)
        if slot is not None and self._active:
            first = slot - slot % WINDOW_SLOTS
            for each in range(first, slot + dial_ahead_slots(self._slot_s()) + 1, WINDOW_SLOTS):
                self._approach(each, tasks)
        if (live := {peer.live_number for peer in self._peers.values()} - {0}) != self._live:
            self._live = live
            self._changed()

    def _close_spent(self, slot: int | None) -> None:
        """Keep the leaders that return soon, and the last, for what is still on its way there."""
        kept: set[TpuAddress | str] = set()
        if self._active and (slot is None or self._directory.leader(slot) is None):
            kept = set(self._peers)
        elif self._active and slot is not None:
            coming = range(slot - WINDOW_SLOTS, slot + _KEEP_AHEAD_SLOTS, WINDOW_SLOTS)
            kept = set(map(self._directory.address, coming))
        now = monotonic()
        for address, peer in list(self._peers.items()):
            if connection := peer.connection:
                connection.keep_alive()
                if connection.problem:
                    log.debug("leader_lost", address=str(address), problem=connection.problem)
                if connection.problem or address not in kept:
                    peer.close()
            elif peer.is_forgotten(now):
                del self._peers[address]

    def _approach(self, slot: int, tasks: asyncio.TaskGroup) -> None:
        address, now = self._directory.address(slot), monotonic()
        if isinstance(address, TpuAddress):
            peer = self._peers.setdefault(address, Peer(now))
            if peer.may_dial(now):
                peer.dialling()
                tasks.create_task(self._dial(slot, address, peer))
        elif address not in (NO_SCHEDULE, NO_CONTACTS):
            self._fall_back(address)
            if address == NO_ADDRESS:
                self._directory.doubt(slot)

    async def _dial(self, slot: int, address: TpuAddress, peer: Peer) -> None:
        try:
            connection = await quic.connect(
                address, self._configuration, staked=self._is_staked, ended=self._wakeup.notify
            )
        except Unavailable as error:
            self.handshakes["failed"] += 1
            peer.failed(str(error), monotonic())
            self._directory.doubt(slot)
            self._fall_back("a leader cannot be reached", f"{address}: {error}")
        else:
            self.handshakes["ok"] += 1
            peer.connected(connection, next(self._numbers), monotonic())
        self._wakeup.notify()

    def _changed(self) -> None:
        self._wakeup.notify()
        for listener in self._listeners:
            listener()

    def _fall_back(self, cause: str, detail: str = "") -> None:
        """Each cause is logged once, and again only after an hour without it."""
        if not self._active:
            return
        now = monotonic()
        if now - self._fell_back_at.get(cause, -math.inf) > _REPEAT_LOG_S:
            problem = f"{cause}: {detail}" if detail else cause
            log.info("direct_unavailable", problem=problem, meaning="those sends go by RPC")
        self._fell_back_at[cause] = now
