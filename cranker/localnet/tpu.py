"""The leaders' QUIC ports on loopback, with Agave's handshake and its limits on senders."""

import asyncio
import datetime
import logging
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any, cast

from aioquic.asyncio.protocol import QuicConnectionProtocol
from aioquic.asyncio.server import QuicServer
from aioquic.quic import events
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from solders.pubkey import Pubkey
from solders.transaction import VersionedTransaction

from cranker.clock import monotonic
from cranker.localnet.cluster import Cluster
from cranker.localnet.intake import ConnectionBucket
from cranker.localnet.population import Leader
from cranker.localnet.rpc.listening import HOST
from cranker.localnet.transactions import parse

_STREAMS_PER_PERIOD, _PERIOD_S = 20, 0.1  # for a key with no stake
_OPEN_STREAMS = 128
_CONNECTIONS_PER_KEY = 8
_IDLE_S = 30.0
_MAX_TRANSACTION_BYTES = 4_096
_DROPPED, _DISALLOWED, _TOO_MANY, _INVALID_STREAM = 1, 2, 4, 5

logging.getLogger("quic").setLevel(logging.CRITICAL)


class Port(asyncio.DatagramProtocol):
    """One address's. Each datagram takes the leader's distance, each way."""

    def __init__(self, cluster: Cluster, leader: Leader) -> None:
        self.connections: Counter[Pubkey] = Counter()  # open now, by the sender's key
        self.address = ""
        self.counts = cluster.counts
        self.idle_close_s = leader.idle_close_s
        self._cluster, self._leader = cluster, leader
        self._loop = asyncio.get_running_loop()
        self._server: QuicServer | None = None
        self._periods: dict[Pubkey, tuple[float, int]] = {}  # each key's newest: start, streams
        self._bucket: ConnectionBucket | None = None

    async def open(self) -> None:
        self._socket, _ = await self._loop.create_datagram_endpoint(
            lambda: self, local_addr=(HOST, 0)
        )
        self.address = f"{HOST}:{self._socket.get_extra_info('sockname')[1]}"

    def datagram_received(self, data: bytes, addr: Any) -> None:
        if self._server is None:
            configuration = _configuration(self._leader)
            self._server = QuicServer(configuration=configuration, create_protocol=self._sender)
            self._server.connection_made(cast(asyncio.DatagramTransport, self))
        self._carry(self._server.datagram_received, data, addr)

    def sendto(self, data: bytes, addr: Any) -> None:
        self._carry(self._socket.sendto, data, addr)

    def admits(self, key: Pubkey) -> bool:
        """Every sender is on loopback, so all share the limit on one address's new connections."""
        self._bucket = self._bucket or ConnectionBucket(monotonic())
        return self._bucket.admits(monotonic()) and self.connections[key] < _CONNECTIONS_PER_KEY

    def receive(self, key: Pubkey, wire: bytes) -> None:
        """Streams beyond a key's share wait for a later period."""
        now_s = monotonic()
        start_s, streams = self._periods.get(key, (0.0, 0))
        if now_s >= start_s + _PERIOD_S:
            start_s, streams = now_s, 0
        elif streams >= _STREAMS_PER_PERIOD:
            start_s, streams = start_s + _PERIOD_S, 0
        self._periods[key] = start_s, streams + 1
        self.counts["quic_streams"] += 1
        self.counts["quic_throttled"] += start_s > now_s
        try:
            parsed = parse(VersionedTransaction.from_bytes(wire))
        except ValueError:
            return
        if parsed.is_signed():
            self._cluster.forward(parsed, max(now_s, start_s), to=self._leader, direct=True)

    def _sender(self, quic: QuicConnection, **_: Any) -> "_Sender":
        return _Sender(quic, self)

    def _carry(self, deliver: Callable[[bytes, Any], None], data: bytes, addr: Any) -> None:
        cluster = self._cluster
        if cluster.faults.udp_blocked or cluster.network.is_cut_off(self._leader, monotonic()):
            self.counts["datagrams_lost"] += 1
        else:
            self._loop.call_later(self._leader.distance_s, deliver, data, addr)


class _Sender(QuicConnectionProtocol):
    """One connection. aioquic has no public way to ask for a certificate, or to set streams."""

    def __init__(self, quic: QuicConnection, port: Port) -> None:
        super().__init__(quic)
        self._port = port
        self._key: Pubkey | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._streams: defaultdict[int, bytes] = defaultdict(bytes)
        for limit in (quic._local_max_streams_uni, quic._local_max_streams_bidi):
            limit.value = limit.sent = 0
        initialize = quic._initialize

        def initialize_and_ask(peer_cid: bytes) -> None:
            initialize(peer_cid)
            quic.tls._request_client_certificate = True

        quic._initialize = initialize_and_ask  # type: ignore[method-assign]

    def quic_event_received(self, event: events.QuicEvent) -> None:
        if isinstance(event, events.HandshakeCompleted):
            self._admit([each.public_key() for each in event.peer_certificates])
        elif isinstance(event, events.StreamDataReceived) and self._key:
            self._streams[event.stream_id] += event.data
            if len(self._streams[event.stream_id]) > _MAX_TRANSACTION_BYTES:
                self._refuse(_INVALID_STREAM, "invalid_stream")
            elif event.end_stream:
                self._port.receive(self._key, self._streams.pop(event.stream_id))
                self._restart_idle_timer()
        elif isinstance(event, events.ConnectionTerminated) and self._key:
            self._port.connections -= Counter([self._key])

    def _admit(self, public_keys: list[Any]) -> None:
        if len(public_keys) != 1 or not isinstance(public_keys[0], Ed25519PublicKey):
            self._refuse(_DISALLOWED, "disallowed")
        elif not self._port.admits(key := Pubkey(public_keys[0].public_bytes_raw())):
            self._refuse(_TOO_MANY, "too_many")
        else:
            self._key = key
            self._port.connections[key] += 1
            self._port.counts["quic_connections"] += 1
            self._quic._local_max_streams_uni.value = _OPEN_STREAMS
            self._restart_idle_timer()

    def _restart_idle_timer(self) -> None:
        """Only a finished stream counts as use. A ping does not."""
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._port.idle_close_s < _IDLE_S:
            self._idle_timer = self._loop.call_later(self._port.idle_close_s, self._drop)

    def _drop(self) -> None:
        if not self._quic.is_closing():
            self._port.counts["quic_idle_closes"] += 1
            self.close(_DROPPED, "dropped")

    def _refuse(self, code: int, reason: str) -> None:
        self._port.counts["quic_refused"] += 1
        self._quic.close(code, reason_phrase=reason)


def _configuration(leader: Leader) -> QuicConfiguration:
    key = Ed25519PrivateKey.from_private_bytes(bytes(leader.identity)[:32])
    name = x509.Name.from_rfc4514_string("CN=Solana node")
    ever = datetime.datetime(1970, 1, 1), datetime.datetime(4096, 1, 1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, *ever).sign(key, None)
    return QuicConfiguration(
        is_client=False,
        alpn_protocols=["solana-tpu"],
        idle_timeout=_IDLE_S,
        certificate=certificate,
        private_key=key,
    )
