"""Runs `agave-cluster` inside a network namespace, and is the only way in.

It inherits listening sockets from outside, and relays them with a distance and some loss.
`real_cluster.py` starts it. It prints `ready`, and ends with its standard input.
"""

import asyncio
import json
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from random import Random

import aiohttp
import uvloop
from aiohttp import web

from cranker.localnet.faults import RateLimit
from tests.support.validator_rpc import PlainRpc, poll

DISTANCES_S = 0.003, 0.01, 0.045, 0.11  # one way, to each validator
NODE_DISTANCE_S = 0.02
LOST_SHARE = 0.01  # of datagrams, each way

# Not the validators' own address, whose allowance of connections and streams they use up.
_SENDER_HOST = "127.0.0.2"
_JSON = {"Content-Type": "application/json"}


class Relay:
    """Stands before one validator's QUIC port."""

    def __init__(self, outer, target, distance_s, random):
        self._outer, self._target = outer, target
        self._distance_s, self._random = distance_s, random
        self._inners = {}  # by sender
        self._loop = asyncio.get_running_loop()
        self._listen(outer, self._inward)

    def _listen(self, sock, deliver):
        def read():
            with suppress(OSError):  # none is left, or the validator is down
                while True:
                    datagram = sock.recvfrom(2_048)
                    if self._random.random() >= LOST_SHARE:
                        self._loop.call_later(self._distance_s, carry, *datagram)

        def carry(data, source):
            with suppress(OSError):
                deliver(data, source)

        sock.setblocking(False)
        self._loop.add_reader(sock, read)

    def _inward(self, data, sender):
        if sender not in self._inners:
            inner = self._inners[sender] = socket.socket(type=socket.SOCK_DGRAM)
            inner.bind((_SENDER_HOST, 0))
            inner.connect(self._target)
            self._listen(inner, lambda reply, _: self._outer.sendto(reply, sender))
        self._inners[sender].send(data)


class Node:
    """The first validator's RPC port as a provider would offer it: far off, limited, counted."""

    def __init__(self, session, url, relays):
        self.calls, self.send_rate = Counter(), None
        self._session, self._url, self._relays = session, url, relays
        self._sends = RateLimit()

    async def serve(self, request):
        body = await request.read()
        await asyncio.sleep(NODE_DISTANCE_S)
        method = json.loads(body)["method"]
        self.calls[method] += 1
        if self._sends.allows(method == "sendTransaction", self.send_rate, time.monotonic()):
            async with self._session.post(self._url, data=body, headers=_JSON) as reply:
                status, body = reply.status, await reply.read()
        else:
            status, body = 429, b"Too many requests"
        if method == "getClusterNodes":
            nodes = json.loads(body)
            for node in nodes["result"]:
                node["tpuQuic"] = self._relays.get(node["pubkey"])
            body = json.dumps(nodes).encode()
        await asyncio.sleep(NODE_DISTANCE_S)
        return web.Response(status=status, body=body, headers=_JSON)


async def _tunnel(listener, target, distance_s):
    async def pump(reader, writer):
        def write(data):
            if not writer.is_closing():
                writer.write(data)

        later = asyncio.get_running_loop().call_later
        with suppress(OSError):
            while data := await reader.read(2**16):
                later(distance_s, write, data)
        later(distance_s + 0.002, writer.close)

    async def join(outer_reader, outer_writer):
        inner_reader, inner_writer = await asyncio.open_connection(*target)
        await asyncio.gather(pump(outer_reader, inner_writer), pump(inner_reader, outer_writer))

    return await asyncio.start_server(join, sock=listener)


async def _serve(listener, handler):
    runner = web.ServerRunner(web.Server(handler, access_log=None))
    await runner.setup()
    await web.SockSite(runner, listener).start()


def _pair(address):
    host, port = address.split(":")
    return host, int(port)


async def _quic_addresses(url, identities):
    async with PlainRpc(url) as rpc:

        async def all_known():
            known = {each["pubkey"]: each["tpuQuic"] for each in await rpc.call("getClusterNodes")}
            return all(map(known.get, identities)) and [known[each] for each in identities]

        return await poll(all_known)


async def _stand_before(cluster, members, sockets, seed):
    rpc, ws, near_rpc, near_ws, control, *outers = sockets
    identities, (_, rpc_address, ws_address) = [each[0] for each in members], members[0]
    url, random = f"http://{rpc_address}", Random(seed)
    targets = await _quic_addresses(url, identities)
    for outer, target, distance_s in zip(outers, targets, DISTANCES_S, strict=True):
        Relay(outer, _pair(target), distance_s, random)
    relays = {
        identity: "{}:{}".format(*outer.getsockname())
        for identity, outer in zip(identities, outers, strict=True)
    }

    async def obey(request):
        order = await request.json()
        node.send_rate = order.get("send_rate", node.send_rate)
        if "stop" in order:
            print("stop", order["stop"], file=cluster.stdin, flush=True)
        return web.json_response({"calls": node.calls, "identities": identities})

    async with aiohttp.ClientSession() as session:
        node = Node(session, url, relays)
        await _serve(rpc, node.serve)
        await _serve(control, obey)
        async with (
            await _tunnel(ws, _pair(ws_address), NODE_DISTANCE_S),
            await _tunnel(near_rpc, _pair(rpc_address), 0),
            await _tunnel(near_ws, _pair(ws_address), 0),
        ):
            print("ready", flush=True)
            await asyncio.to_thread(sys.stdin.read)
            cluster.kill()


def main(binary, accounts_path, seed, *descriptors):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    sockets = [socket.socket(fileno=int(each)) for each in descriptors]
    command = binary, str(len(DISTANCES_S)), accounts_path
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as cluster:
        members = []
        while (line := cluster.stdout.readline()) != "ready\n":
            if not line:
                sys.exit("the cluster ended before it was ready")
            members.append(line.split())
        uvloop.run(_stand_before(cluster, members[-len(DISTANCES_S) :], sockets, seed))


if __name__ == "__main__":
    main(*sys.argv[1:])
