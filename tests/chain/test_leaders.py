from ipaddress import IPv4Address

import pytest

from cranker.chain.errors import BadReply
from cranker.chain.leaders import TpuAddress, may_dial, parse_schedule, parse_tpu_addresses
from cranker.chain.node import Node
from cranker.sending.routes.directory import NO_SCHEDULE, Directory
from tests.support.scripted_node import ScriptedNode, error_reply

PUBLIC_NODES = [
    ["https://rpc.example/key"],
    ["http://64.130.50.1:8899"],
    ["http://127.0.0.1.rpc.example"],
    ["http://localhost@rpc.example"],
    ["http://127.0.0.1:8899", "https://rpc.example"],
]
LOCAL_NODES = [
    ["http://127.0.0.1:8899"],
    ["http://LOCALHOST:8899"],
    ["http://[::1]:8899"],
    ["http://10.1.2.3", "http://192.168.0.9"],
]


@pytest.mark.parametrize(
    ("hosts", "by_a_public_node", "by_a_local_node"),
    [
        ("64.130.50.23 172.32.0.1", True, True),
        ("127.0.0.1 127.9.9.9 10.0.0.1 172.16.0.1 192.168.1.1 169.254.0.7 100.64.0.1", False, True),
        ("0.0.0.0 0.1.2.3 224.0.0.1 240.0.0.1 255.255.255.255", False, False),
    ],
)
def test_only_a_local_node_may_name_a_local_leader(hosts, by_a_public_node, by_a_local_node):
    for host in hosts.split():
        address = TpuAddress(IPv4Address(host), 8009)
        assert {may_dial(address, urls) for urls in PUBLIC_NODES} == {by_a_public_node}, host
        assert {may_dial(address, urls) for urls in LOCAL_NODES} == {by_a_local_node}, host


def test_one_validators_bad_address_spoils_no_other():
    bad = [None, "", "leader.example:8009", "[::1]:8009", "1.2.3.4", "1.2.3.4:0", "1.2.3.4:70000"]
    contacts = [{"pubkey": str(n), "tpuQuic": address} for n, address in enumerate(bad)]
    contacts += [{"pubkey": "old"}, {"pubkey": "good", "tpuQuic": "1.2.3.4:8009"}]
    assert parse_tpu_addresses(contacts) == {"good": (IPv4Address("1.2.3.4"), 8009)}


@pytest.mark.parametrize("result", [None, {}, [], [1], "abc"])
def test_a_malformed_schedule_is_a_bad_reply(result):
    with pytest.raises(BadReply):
        parse_schedule(result, 0)


@pytest.mark.parametrize("epoch_slots", [32, 432_000])
async def test_the_directory_is_right_across_the_end_of_an_epoch(epoch_slots):
    def port(slot):
        return 1_000 * (1 + slot // epoch_slots % 2) + slot // 4 % 8

    def leaders(params):
        first, count = params
        if (first + count - 1) // epoch_slots > now // epoch_slots + 1:
            return error_reply(-32602, "Invalid slot range")
        return [str(port(slot)) for slot in range(first, first + count)]

    ports = {port(slot) for slot in range(epoch_slots - 32, epoch_slots + 32)}
    async with ScriptedNode() as server, Node([server.url]) as node:
        server.script["getSlotLeaders"] = leaders
        server.script["getClusterNodes"] = lambda _: [
            {"pubkey": str(each), "tpuQuic": f"127.0.0.1:{each}"} for each in ports
        ]
        directory = Directory(node, [server.url])
        assert directory.address(epoch_slots) == NO_SCHEDULE
        for now in range(epoch_slots - 20, epoch_slots + 20):
            await directory.refresh(now)
            coming = range(now, now + 9)
            assert [directory.address(slot).port for slot in coming] == list(map(port, coming))
        assert server.count("getClusterNodes") == 1
        assert server.count("getSlotLeaders") <= (1 if epoch_slots > 32 else 8)
