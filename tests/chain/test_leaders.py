import asyncio
from contextlib import asynccontextmanager
from ipaddress import IPv4Address

import pytest
from solders.pubkey import Pubkey

from cranker.chain.errors import BadReply
from cranker.chain.rpc.node import Node
from cranker.chain.tpu.leaders import TpuAddress, may_dial, parse_contacts, parse_schedule
from cranker.sending.routes import directory as directories
from cranker.sending.routes.directory import NO_ADDRESS, NO_SCHEDULE, Directory
from tests.support.scripted_node import ScriptedNode, error_reply
from tests.support.waiting import until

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
    bad = [
        7,
        None,
        "",
        "leader.example:8009",
        "[::1]:8009",
        "1.2.3.4",
        "1.2.3.4:0",
        "1.2.3.4:70000",
    ]
    contacts = [{"pubkey": str(n), "tpuQuic": address} for n, address in enumerate(bad)]
    contacts += [{"pubkey": "old"}, {"pubkey": "good", "tpuQuic": "1.2.3.4:8009"}]
    addresses = {
        key: each.address for key, each in parse_contacts(contacts).items() if each.address
    }
    assert addresses == {"good": (IPv4Address("1.2.3.4"), 8009)}


@pytest.mark.parametrize("result", [None, {}, [], [1], "abc"])
def test_a_malformed_schedule_is_a_bad_reply(result):
    with pytest.raises(BadReply):
        parse_schedule(result, 0)


class Scene:
    """A directory on a clock of its own. Validators are named by the ports that they start at."""

    def __init__(self, server, directory):
        self.server, self.directory, self.now_s = server, directory, 0.0
        self.ports = {"1000": 1000, "1001": 1001}
        server.script["getSlotLeaders"] = lambda params: [
            str(1000 + slot // 4 % 2) for slot in range(params[0], sum(params))
        ]
        server.script["getClusterNodes"] = lambda _: [
            {"pubkey": key, "tpuQuic": f"127.0.0.1:{port}"} for key, port in self.ports.items()
        ]

    async def reach(self, slot, now_s, busy=True):
        """Returns once every fetch that was due is over."""
        self.now_s = now_s
        self.directory.reach(slot, busy=busy)
        schedule, contacts, stake = self.directory._errands
        await until(
            lambda: (
                not (
                    self.directory._schedule_is_due(schedule)
                    or self.directory._contacts_are_due(contacts)
                    or self.directory._stake_is_due(stake)
                )
            )
        )


@asynccontextmanager
async def scene_of(monkeypatch, identity=None):
    async with ScriptedNode() as server, Node([server.url]) as node:
        scene = Scene(server, Directory(node, [server.url], identity))
        monkeypatch.setattr(directories, "monotonic", lambda: scene.now_s)
        task = asyncio.create_task(scene.directory.run(lambda: None, lambda *_: None))
        yield scene
        task.cancel()


@pytest.mark.parametrize("epoch_slots", [32, 432_000])
async def test_the_directory_is_right_across_the_end_of_an_epoch(monkeypatch, epoch_slots):
    def port(slot):
        return 1_000 * (1 + slot // epoch_slots % 2) + slot // 4 % 8

    def leaders(params):
        first, count = params
        if (first + count - 1) // epoch_slots > now // epoch_slots + 1:
            return error_reply(-32602, "Invalid slot range")
        return [str(port(slot)) for slot in range(first, first + count)]

    async with scene_of(monkeypatch) as scene:
        server, directory = scene.server, scene.directory
        server.script["getSlotLeaders"] = leaders
        scene.ports = {str(p): p for p in map(port, range(epoch_slots - 32, epoch_slots + 32))}
        assert directory.address(epoch_slots) == NO_SCHEDULE
        for now in range(epoch_slots - 20, epoch_slots + 20):
            await scene.reach(now, now * 0.2)
            coming = range(now, now + 13)
            assert [directory.address(slot).port for slot in coming] == list(map(port, coming))
        assert server.count("getClusterNodes") == 1
        assert server.count("getSlotLeaders") <= (1 if epoch_slots > 32 else 12)


async def test_an_empty_list_is_fetched_again_in_a_second_and_a_short_one_wipes_nothing(
    monkeypatch,
):
    async with scene_of(monkeypatch) as scene:
        ports, scene.ports = scene.ports, {}
        await scene.reach(0, 0.0)
        assert scene.directory.address(0) == NO_ADDRESS
        scene.ports = ports
        await scene.reach(5, 1.0)
        assert scene.directory.address(0).port == 1000
        scene.ports = {"1000": 2000}
        scene.directory.doubt(0)
        await scene.reach(10, 2.0)
        assert [scene.directory.address(slot).port for slot in (0, 4)] == [2000, 1001]


async def test_doubts_that_lead_nowhere_are_followed_ever_more_seldom(monkeypatch):
    async with scene_of(monkeypatch) as scene:
        for now_s in range(0, 3_600, 20):
            scene.directory.doubt(now_s * 5 - 4)
            await scene.reach(now_s * 5, now_s)
        assert 12 <= scene.server.count("getClusterNodes") <= 22


@pytest.mark.parametrize(("refused", "most_calls"), [(False, 7), (True, 12)])
async def test_an_idle_hour_takes_few_calls_and_the_leaders_stay_known(
    monkeypatch, refused, most_calls
):
    async with scene_of(monkeypatch) as scene:
        methods = "getSlotLeaders", "getClusterNodes"
        if refused:
            scene.server.script |= dict.fromkeys(methods, lambda _: error_reply(-32601, "No"))
        for now_s in range(0, 3_600, 30):
            assert refused or not now_s or scene.directory.address(now_s * 5 + 16).port
            await scene.reach(now_s * 5, now_s, busy=False)
        assert sum(map(scene.server.count, methods)) <= most_calls


@pytest.mark.parametrize(("stake", "counts"), [(0, False), (19, False), (21, True)])
async def test_a_key_with_too_little_stake_is_unstaked(monkeypatch, stake, counts):
    key = Pubkey.new_unique()
    async with scene_of(monkeypatch, key) as scene:
        scene.server.script["getVoteAccounts"] = lambda _: {
            "current": [{"nodePubkey": "other", "activatedStake": 10**6}],
            "delinquent": [{"nodePubkey": str(key), "activatedStake": stake}],
        }
        await scene.reach(0, 0.0)
        assert (scene.server.count("getVoteAccounts"), scene.directory.staked) == (1, counts)


async def test_a_strangers_client_name_becomes_one_of_a_few_plain_labels(monkeypatch):
    names = ["AgaveBam", "Unknown(14)", '"}\n\x1b[2J\u202e', "A" * 9_000, None, {"a": 1}, ""]
    names += [f"client{n}" for n in range(100)]
    async with scene_of(monkeypatch) as scene:
        scene.server.script["getClusterNodes"] = lambda _: [
            {"pubkey": str(n), "clientId": name} for n, name in enumerate(names)
        ]
        await scene.directory.refresh(0)
        labels = [scene.directory.client(str(n)) for n in range(len(names))]
    assert labels[:7] == ["AgaveBam", "Unknown14", "2J", "A" * 24, *["unknown"] * 3]
    assert (len(set(labels)), labels[-1]) == (33, "other")
