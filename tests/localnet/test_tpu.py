"""The leaders' QUIC ports, and a connection to one."""

import asyncio
from collections import Counter
from dataclasses import replace
from ipaddress import IPv4Address
from itertools import cycle
from types import SimpleNamespace

import pytest
from cryptography.hazmat.primitives.hashes import SHA256
from solders.keypair import Keypair

from cranker.chain.errors import Unavailable
from cranker.chain.rpc.node import Node
from cranker.chain.tpu import quic
from cranker.chain.tpu.leaders import TpuAddress
from cranker.localnet.faults import ClusterFaults
from cranker.localnet.population import Leader
from cranker.localnet.tpu import Port
from tests.support.waiting import until

pytestmark = pytest.mark.localnet(profile="public", leader_spread_s=0.0)


@pytest.fixture
async def address(localnet):
    async with Node([localnet.rpc_url]) as node:
        return next(iter((await node.contacts()).values())).address


async def test_a_leader_wants_its_protocol_a_certificate_and_few_connections(address):
    sound = quic.client_configuration(Keypair())
    for changes in ({"alpn_protocols": ["h3"]}, {"certificate": None, "private_key": None}):
        with pytest.raises(Unavailable, match="closed the connection"):
            await quic.connect(address, replace(sound, **changes))
    admitted = [await quic.connect(address, sound) for _ in range(8)]
    with pytest.raises(Unavailable, match="code 4"):
        await quic.connect(address, sound)
    for connection in admitted:
        connection.end()


async def test_a_burst_without_stake_leaves_at_the_leaders_rate(localnet, address):
    async def all_arrived():
        return (await localnet.stats()).counts["quic_streams"] == 101

    connection = await quic.connect(address, quic.client_configuration(Keypair()))
    sent_at = asyncio.get_running_loop().time()
    connection.send([b"no transaction"] * 101)
    await until(all_arrived)
    assert asyncio.get_running_loop().time() - sent_at >= 0.5

    connection.send([bytes(4_097)])
    assert "code 5" in await until(lambda: connection.problem)
    assert not connection.up


async def open_port(**traits):
    network = SimpleNamespace(is_cut_off=lambda *_: False)
    cluster = SimpleNamespace(counts=Counter(), faults=ClusterFaults(), network=network)
    port = Port(cluster, replace(Leader(0, 0, 0.0, 0, 0.0), **traits))
    await port.open()
    host, number = port.address.split(":")
    return port, TpuAddress(IPv4Address(host), int(number))


@pytest.mark.usefixtures("localnet")  # for its clock
async def test_a_leader_may_close_a_connection_that_carries_no_stream():
    port, address = await open_port(idle_close_s=0.2)
    connection = await quic.connect(address, quic.client_configuration(Keypair()))
    assert "code 1" in await until(lambda: connection.problem)
    port._socket.close()


@pytest.mark.usefixtures("localnet")  # for its clock
async def test_a_backlog_goes_out_in_order_and_waits_for_no_acknowledgement():
    (port, address), arrived = await open_port(distance_s=0.05), []
    port.receive = lambda _key, wire: arrived.append(wire)
    connection = await quic.connect(
        address, quic.client_configuration(Keypair()), staked=lambda: True
    )
    port.sendto = lambda *_: None  # so the window fills, and the rest wait
    backlog = [bytes([turn]) * 900 for turn in range(120)]
    connection.send(backlog)
    await until(lambda: len(arrived) >= 48, timeout_s=10)
    del port.sendto
    await until(lambda: len(arrived) == len(backlog), timeout_s=10)
    connection.end()
    port._socket.close()
    assert arrived == backlog


@pytest.mark.usefixtures("localnet")  # for its clock
async def test_a_lost_datagram_delays_no_transaction_and_none_arrives_twice():
    (port, address), arrived = await open_port(distance_s=0.05), []
    port.receive = lambda _key, wire: arrived.append(wire)
    connection = await quic.connect(address, quic.client_configuration(Keypair()))
    deliver, losses = port._server.datagram_received, cycle([False] * 4 + [True])
    port._server.datagram_received = lambda *datagram: next(losses) or deliver(*datagram)
    backlog = [bytes([turn]) * 900 for turn in range(20)]
    connection.send(backlog)
    await until(lambda: len(arrived) >= len(backlog), timeout_s=10)
    connection.end()
    port._socket.close()
    assert arrived == backlog


def test_our_certificate_is_the_one_that_agave_makes_for_the_same_key():
    certificate = quic.client_configuration(Keypair.from_seed(bytes([1]) * 32)).certificate
    assert certificate.fingerprint(SHA256()).hex() == (
        "a0f5653be923b2fb2c689d5f6d20cb028de5419c116697e6059a4b5bd26349c8"
    )
