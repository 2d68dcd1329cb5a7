"""One QUIC connection to a validator's transaction port, which takes one stream a transaction."""

import asyncio
import logging
import math
import os
import ssl
from base64 import b64encode
from collections import deque
from collections.abc import Sequence
from typing import Any

from qh3.asyncio.protocol import QuicConnectionProtocol
from qh3.quic.configuration import QuicConfiguration
from qh3.quic.connection import QuicConnection, QuicConnectionError
from qh3.quic.events import ConnectionTerminated, HandshakeCompleted, QuicEvent
from qh3.tls import SignatureAlgorithm
from solders.keypair import Keypair

from cranker.chain.certificates import certificate_der, private_key_der
from cranker.chain.errors import Unavailable
from cranker.chain.leaders import TpuAddress
from cranker.chain.secrets import hide

# What Agave up to 4.3 takes from a key with no stake. It holds back the excess.
UNSTAKED_STREAMS, THROTTLE_PERIOD_S = 20, 0.1
HANDSHAKE_S = 2.0  # after which a validator gives up too

_MAX_WAITING = 256
_PING_AFTER_S = 5.0
_DOUBT_AFTER_S = 0.6  # with no acknowledgement: longer than a round trip to anywhere
_DEAD_AFTER_S = 2.0
_RECEIVE_BYTES = 4_096  # a validator sends no data

# qh3 warns of every connection that its peer closes, which validators do all the time.
logging.getLogger("quic").setLevel(logging.CRITICAL)


def client_configuration(identity: Keypair) -> QuicConfiguration:
    """A validator's certificate is self-signed, or its proxy's, so there is nothing to verify."""
    configuration = QuicConfiguration(
        alpn_protocols=["solana-tpu"],
        signature_algorithms=[SignatureAlgorithm.ED25519],
        verify_mode=ssl.CERT_NONE,
        initial_rtt=0.1,
        probe_datagram_size=False,
        max_data=_RECEIVE_BYTES,
    )
    key = b64encode(private_key_der(identity)).decode()
    hide(key)
    configuration.load_cert_chain(
        ssl.DER_cert_to_PEM_cert(certificate_der(identity)),
        f"-----BEGIN PRIVATE KEY-----\n{key}\n-----END PRIVATE KEY-----\n",
    )
    return configuration


class Connection(QuicConnectionProtocol):
    """Made by `connect`. Transactions wait here, in order, for room within the peer's limits."""

    def __init__(self, quic: QuicConnection, *, staked: bool) -> None:
        super().__init__(quic)
        self.problem: str | None = None  # why it ended
        self._staked = staked
        self._waiting: deque[bytes] = deque(maxlen=_MAX_WAITING)
        self._stream_times = deque([-math.inf] * UNSTAKED_STREAMS, UNSTAKED_STREAMS)
        self._resume: asyncio.TimerHandle | None = None
        self._handshaken = False
        self._settled = asyncio.Event()  # it is open, or it has ended
        self._heard_at = self._loop.time()
        self._unanswered_since = math.inf

    @property
    def up(self) -> bool:
        doubted = self._loop.time() - self._unanswered_since > _DOUBT_AFTER_S
        return self._settled.is_set() and self.problem is None and not doubted

    def send(self, wires: Sequence[bytes]) -> None:
        self._waiting.extend(wires)
        self.transmit()

    def keep_alive(self) -> None:
        """Call at least once a second."""
        now = self._loop.time()
        if now - self._unanswered_since > _DEAD_AFTER_S:
            self.end("it stopped answering")
        elif self.up and now - self._heard_at > _PING_AFTER_S:
            self._quic.send_ping(0)
            self._unanswered_since = min(now, self._unanswered_since)
            self.transmit()

    def end(self, problem: str = "closed") -> None:
        if self.problem is not None:
            return
        self.problem = problem
        self._settled.set()
        for timer in (self._timer, self._resume):
            if timer:
                timer.cancel()
        assert self._transport
        self._quic.close()
        if not self._transport.is_closing():
            for datagram, address in self._quic.datagrams_to_send(self._loop.time()):
                self._transport.sendto(datagram, address)
            self._transport.close()

    def transmit(self) -> None:
        if self.problem is None:
            try:
                self._open_streams()
                super().transmit()
            except QuicConnectionError:
                self.end("it broke the protocol")

    def datagram_received(self, data: bytes | str, addr: Any) -> None:
        self._heard_at, self._unanswered_since = self._loop.time(), math.inf
        try:
            super().datagram_received(data, addr)
        except Exception:  # a stranger's handshake can raise anything in qh3's parsers
            self.end("it broke the protocol")
        # Agave allows no stream until it has admitted the connection.
        if self._handshaken and self._quic.max_concurrent_uni_streams:
            self._settled.set()

    def error_received(self, exc: Exception) -> None:
        self.end(_os_problem(exc))

    def quic_event_received(self, event: QuicEvent) -> None:
        if isinstance(event, HandshakeCompleted):
            self._handshaken = True
        elif isinstance(event, ConnectionTerminated):
            self.end(f"it closed the connection with code {event.error_code}")

    def _open_streams(self) -> None:
        now = self._loop.time()
        while self._waiting:
            stream_id = self._quic.get_next_available_stream_id(is_unidirectional=True)
            if stream_id // 4 >= self._quic.max_concurrent_uni_streams:
                return  # the datagram that allows more brings us back here
            wait_s = self._stream_times[0] + THROTTLE_PERIOD_S - now
            if wait_s > 0 and not self._staked:
                self._resume = self._resume or self._loop.call_later(wait_s + 0.001, self._go_on)
                return
            self._quic.send_stream_data(stream_id, self._waiting.popleft(), end_stream=True)
            self._stream_times.append(now)
            self._unanswered_since = min(now, self._unanswered_since)

    def _go_on(self) -> None:
        self._resume = None
        self.transmit()


async def connect(
    address: TpuAddress, configuration: QuicConfiguration, *, staked: bool = False
) -> Connection:
    """Raises Unavailable. The socket is its own, and hears from that address alone."""
    peer = (str(address.host), address.port)
    try:
        _, connection = await asyncio.get_running_loop().create_datagram_endpoint(
            lambda: Connection(QuicConnection(configuration=configuration), staked=staked),
            remote_addr=peer,
        )
    except OSError as error:
        raise Unavailable(_os_problem(error)) from None
    try:
        connection.connect(peer)
        async with asyncio.timeout(HANDSHAKE_S):
            await connection._settled.wait()
    except TimeoutError:
        connection.end("no answer over UDP")
    except BaseException:
        connection.end()
        raise
    if connection.problem:
        raise Unavailable(connection.problem)
    return connection


def _os_problem(error: Exception) -> str:
    number = getattr(error, "errno", None)
    return os.strerror(number).lower() if number else "the socket failed"
