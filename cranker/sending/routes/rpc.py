"""The route through the RPC endpoints, which pass each send to the current and the next leader."""

from collections.abc import Sequence

from cranker.chain.rpc.node import Node


class RpcRoute:
    usable = True  # it is the last resort, so it is always tried

    def __init__(self, node: Node) -> None:
        self._node = node

    async def send(self, wires: Sequence[bytes]) -> None:
        for wire in wires:
            await self._node.send(wire)

    @property
    def interval_s(self) -> float:
        return self._node.send_interval_s

    @property
    def calls_per_send(self) -> int:
        return max(1, sum(endpoint.healthy for endpoint in self._node.endpoints))
