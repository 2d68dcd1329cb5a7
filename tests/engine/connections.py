"""The direct route in a simulated world: handshakes, the stream rate, and idle closes."""

from collections import deque
from dataclasses import dataclass, field
from itertools import count
from math import inf

from cranker.chain.tpu.quic import THROTTLE_PERIOD_S, UNSTAKED_STREAMS
from cranker.localnet.intake import ConnectionBucket
from cranker.model.leaders import Window
from cranker.sending.routes.direct import dial_ahead_slots

STREAM_S = THROTTLE_PERIOD_S / UNSTAKED_STREAMS


@dataclass
class Connection:
    number: int = 0  # until the handshake is done
    used_at: float = 0.0
    stream_times: deque = field(
        default_factory=lambda: deque([-inf] * UNSTAKED_STREAMS, UNSTAKED_STREAMS)
    )


class Connections:
    def __init__(self, world, changed, *, dials):
        self._world, self._changed = world, changed
        self._dials = dials and world.profile.takes_quic
        self.unreachable = lambda leader: False
        self.deaf = lambda leader: False  # takes connections, and lands nothing
        self._open, self._buckets, self._numbers = {}, {}, count(1)

    def tend(self, *, wanted):
        world = self._world
        for slot in range(world.slot + 1, world.slot + 2 + dial_ahead_slots(world.profile.slot_s)):
            leader = world.network.schedule.leader(slot)
            if not (wanted and self._dials) or self.unreachable(leader):
                continue
            bucket = self._buckets.setdefault(leader.address, ConnectionBucket(world.now))
            if leader.address not in self._open and bucket.admits(world.now):
                self._open[leader.address] = Connection()
                # A second round trip, since no stream is allowed until the peer has admitted us.
                world.after(4 * leader.distance_s + 0.005, self._connected, leader)

    def windows(self):
        first = (self._world.slot + 1) // 4 * 4
        return tuple(map(self._window, range(first, first + 16, 4)))

    def send(self, first_slot, transactions):
        world = self._world
        leader = world.network.schedule.leader(first_slot)
        if not (connection := self._open.get(leader.address)) or not connection.number:
            return False
        for transaction in [] if self.deaf(leader) else transactions:
            # As in the daemon, no period holds more than its streams, and the excess waits.
            connection.used_at = max(world.now, connection.stream_times[0] + THROTTLE_PERIOD_S)
            connection.stream_times.append(connection.used_at)
            world.at(connection.used_at, world.forward, transaction, leader)
        return True

    def _window(self, first_slot):
        leader = self._world.network.schedule.leader(first_slot)
        number = self._open.get(leader.address, Connection()).number
        address = f"address {leader.address}" if self._dials else ""
        one_way_s = leader.distance_s if number else 0.0
        name = f"leader {leader.number}"
        return Window(first_slot, name, leader.client.name, address, number, one_way_s, STREAM_S)

    def _connected(self, leader):
        self._open[leader.address] = Connection(next(self._numbers), self._world.now)
        self._changed()
        self._close_if_idle(leader)

    def _close_if_idle(self, leader):
        left_s = self._open[leader.address].used_at + leader.idle_close_s - self._world.now
        if left_s <= 1e-6:
            del self._open[leader.address]
            self._changed()
        elif left_s < inf:
            self._world.after(left_s, self._close_if_idle, leader)
