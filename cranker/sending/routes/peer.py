"""One address that leaders are reached at: its connection, and when it may be dialled."""

import math

from cranker.chain.tpu.quic import Connection
from cranker.model.backoff import backoff_s

# Agave lets a sender complete 8 handshakes at first and 8 more a minute, saved up to 80.
_FIRST_HANDSHAKES, _MOST_HANDSHAKES = 8, 80
HANDSHAKE_INTERVAL_S = 60 / 8
_FIRST_RETRY_S = 0.2
_FORGOTTEN_AFTER_S = _MOST_HANDSHAKES * HANDSHAKE_INTERVAL_S


class Peer:
    def __init__(self, now: float) -> None:
        self.connection: Connection | None = None
        self.problem = ""  # why the last dial failed
        self._one_way_s = 0.0
        self._number = 0
        self._failures = 0
        self._retry_at = -math.inf  # infinite while it is being dialled
        self._handshakes, self._counted_at = float(_FIRST_HANDSHAKES), now

    @property
    def live_number(self) -> int:
        return self._number if self.connection and self.connection.up else 0

    @property
    def one_way_s(self) -> float:
        return self.connection.round_trip_s / 2 if self.connection else self._one_way_s

    def may_dial(self, now: float) -> bool:
        return not self.connection and now >= self._retry_at and self._handshakes_left(now) >= 1

    def is_forgotten(self, now: float) -> bool:
        waits = self.connection or now < self._retry_at + _FORGOTTEN_AFTER_S
        return not waits and now - self._counted_at > _FORGOTTEN_AFTER_S

    def dialling(self) -> None:
        self._retry_at = math.inf

    def connected(self, connection: Connection, number: int, now: float) -> None:
        self.connection, self._number, self.problem = connection, number, ""
        self._failures, self._retry_at = 0, now
        self._handshakes, self._counted_at = self._handshakes_left(now) - 1, now

    def failed(self, problem: str, now: float) -> None:
        self.problem, self._failures = problem, self._failures + 1
        self._retry_at = now + backoff_s(self._failures, _FIRST_RETRY_S, HANDSHAKE_INTERVAL_S)

    def close(self) -> None:
        if connection := self.connection:
            self._one_way_s, self.connection = self.one_way_s, None
            connection.end()

    def _handshakes_left(self, now: float) -> float:
        gained = (now - self._counted_at) / HANDSHAKE_INTERVAL_S
        return min(_MOST_HANDSHAKES, self._handshakes + gained)
