"""One QUIC connection to a validator's transaction port, which takes one stream a transaction."""

import asyncio
import logging
import math
import os
import ssl
from collections import deque
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from aioquic.asyncio.protocol import QuicConnectionProtocol
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.congestion.base import register_congestion_control
from aioquic.quic.congestion.reno import RenoCongestionControl
from aioquic.quic.connection import NetworkAddress, QuicConnection
from aioquic.quic.events import ConnectionTerminated, HandshakeCompleted, QuicEvent
from aioquic.quic.packet import is_long_header
from aioquic.tls import Group
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding
from solders.keypair import Keypair

from cranker.chain.errors import Unavailable
from cranker.chain.tpu.leaders import TpuAddress

# What Agave up to 4.3 takes from a key with no stake. It holds back the excess.
UNSTAKED_STREAMS, THROTTLE_PERIOD_S = 20, 0.1
HANDSHAKE_S = 2.0  # after which a validator gives up too

_MAX_WAITING = 1_024
_PING_AFTER_S = 5.0
_DOUBT_AFTER_S = 0.6  # with no acknowledgement: longer than a round trip to anywhere
_DEAD_AFTER_S = 2.0
_LEAST_WINDOW_BYTES = 64 * 2**10  # what the unstaked rate fills in a round trip to anywhere
_RECEIVE_BYTES = 4_096  # a validator sends no data

# aioquic would log what each peer does wrong, in the peer's own words.
logging.getLogger("quic").setLevel(logging.CRITICAL)


class _WideReno(RenoCongestionControl):
    """A leader's four slots are over before slow start would have let one backlog through."""

    @property
    def congestion_window(self) -> int:
        return self._window_bytes

    @congestion_window.setter
    def congestion_window(self, window_bytes: int) -> None:
        self._window_bytes = max(_LEAST_WINDOW_BYTES, window_bytes)


register_congestion_control("wide-reno", _WideReno)


def client_configuration(identity: Keypair) -> QuicConfiguration:
    """A validator's certificate is self-signed, or its proxy's, so there is nothing to verify."""
    key = Ed25519PrivateKey.from_private_bytes(bytes(identity)[:32])
    return QuicConfiguration(
        alpn_protocols=["solana-tpu"],
        certificate=_certificate(key),
        private_key=key,
        verify_mode=ssl.CERT_NONE,
        migrate_to_preferred_address=False,  # only the address that was vetted is spoken to
        congestion_control_algorithm="wide-reno",
        max_data=_RECEIVE_BYTES,
    )


def _certificate(key: Ed25519PrivateKey) -> x509.Certificate:
    """Agave's own, byte for byte: Firedancer compares all but the key with that template."""
    signed = (
        x509.CertificateBuilder()
        .serial_number(0x0101010101010101)
        .issuer_name(x509.Name.from_rfc4514_string("CN=Solana node"))
        .not_valid_before(datetime(1970, 1, 1))
        .not_valid_after(datetime(4096, 1, 1))
        .subject_name(x509.Name([]))
        .public_key(key.public_key())
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=True)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, None)
    )
    # The template's signature is a filler. The handshake is what proves the key.
    return x509.load_der_x509_certificate(signed.public_bytes(Encoding.DER)[:-64] + b"\xff" * 64)


class _Client(QuicConnection):
    def _initialize(self, peer_cid: bytes) -> None:
        """Offer X25519 alone, as Agave does. aioquic has no setting for it."""
        super()._initialize(peer_cid)
        self.tls._supported_groups = [Group.X25519]

    def datagrams_to_send(self, now: float) -> list[tuple[bytes, NetworkAddress]]:
        """After the handshake each goes twice, and the peer's QUIC discards the repeat.

        Agave reads streams one by one, so a lost datagram holds up all after it for a round trip.
        """
        datagrams = super().datagrams_to_send(now)
        return datagrams + [each for each in datagrams if not is_long_header(each[0][0])]


class Connection(QuicConnectionProtocol):
    """Made by `connect`. Transactions wait here, in order, for room within the peer's limits."""

    def __init__(
        self, quic: QuicConnection, staked: Callable[[], bool], ended: Callable[[], None]
    ) -> None:
        super().__init__(quic)
        self.problem: str | None = None  # why it ended
        self._staked, self._ended = staked, ended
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
        return self._settled.is_set() and not (doubted or self._quic.is_closing())

    @property
    def round_trip_s(self) -> float:
        """The shortest seen, which a busy loop at either end does not stretch; 0 if unknown."""
        least_s = self._quic._loss._rtt_min
        return least_s if least_s < math.inf else 0.0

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
        self._ended()

    def transmit(self) -> None:
        if self.problem is None:
            super().transmit()
            while self._open_stream():
                super().transmit()

    def datagram_received(self, data: bytes | str, addr: Any) -> None:
        self._heard_at, self._unanswered_since = self._loop.time(), math.inf
        try:
            super().datagram_received(data, addr)
        except Exception:  # a stranger's handshake can raise anything in the parsers
            self.end("it broke the protocol")
        # aioquic would tell of a close only after three round trips' wait.
        if closed := self._quic._close_event:
            self.quic_event_received(closed)
        # Agave allows no stream until it has admitted the connection.
        if self._handshaken and self._allowed_streams:
            self._settled.set()

    def error_received(self, exc: Exception) -> None:
        self.end(_os_problem(exc))

    def quic_event_received(self, event: QuicEvent) -> None:
        if isinstance(event, HandshakeCompleted):
            self._handshaken = True
        elif isinstance(event, ConnectionTerminated):
            self.end(f"it closed the connection with code {event.error_code}")

    @property
    def _allowed_streams(self) -> int:
        """Since the start. aioquic does not show it, and would queue the excess without bound."""
        return self._quic._remote_max_streams_uni

    def _open_stream(self) -> bool:
        """One at a time, since aioquic sends the rest of a split stream after all the others.

        If there is no room, the datagram or the timer that makes some calls `transmit` again.
        """
        if not self._waiting:
            return False
        stream_id = self._quic.get_next_available_stream_id(is_unidirectional=True)
        last = self._quic._streams.get(stream_id - 4)
        if stream_id // 4 >= self._allowed_streams or (last and not last.sender.buffer_is_empty):
            return False
        now = self._loop.time()
        wait_s = self._stream_times[0] + THROTTLE_PERIOD_S - now
        if wait_s > 0 and not self._staked():
            self._resume = self._resume or self._loop.call_later(wait_s + 0.001, self._go_on)
            return False
        self._quic.send_stream_data(stream_id, self._waiting.popleft(), end_stream=True)
        self._stream_times.append(now)
        self._unanswered_since = min(now, self._unanswered_since)
        return True

    def _go_on(self) -> None:
        self._resume = None
        self.transmit()


async def connect(
    address: TpuAddress,
    configuration: QuicConfiguration,
    *,
    staked: Callable[[], bool] = lambda: False,
    ended: Callable[[], None] = lambda: None,
) -> Connection:
    """Open a connection on a socket that hears only this address, or raise Unavailable."""
    peer = (str(address.host), address.port)
    try:
        _, connection = await asyncio.get_running_loop().create_datagram_endpoint(
            lambda: Connection(_Client(configuration=configuration), staked, ended),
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
