"""The check of the direct route. Where it does not work sends go by RPC, so nothing here fails."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from statistics import median

from solders.keypair import Keypair

from cranker.chain.errors import ChainError, Unavailable
from cranker.chain.rpc.node import Node
from cranker.chain.tpu import quic
from cranker.chain.tpu.leaders import TpuAddress
from cranker.clock import monotonic
from cranker.inspection.findings import Finding, Grade, Topic
from cranker.model.constants import WINDOW_SLOTS
from cranker.sending.routes.directory import Directory
from cranker.settings import Settings

_WINDOWS = 6


async def check_leaders(node: Node, settings: Settings, staked_key: Keypair | None) -> Topic:
    findings = await _findings(node, settings, staked_key)
    if settings.direct and (name := settings.proxy_variable):
        detail = f"CRANKER_DIRECT=on goes round {name}, so leaders see this host's address"
        findings.append(Finding(Grade.WARN, "proxy", detail))
    return Topic("Direct route", findings)


async def _findings(node: Node, settings: Settings, staked_key: Keypair | None) -> list[Finding]:
    if not settings.direct:
        return [Finding(Grade.SKIP, "all", f"off, because {settings.why_not_direct}")]
    directory = Directory(node, settings.rpc_urls)
    try:
        slot = (await node.position()).slot
        await directory.refresh(slot)
    except ChainError as error:
        cure = "sends go by RPC until an endpoint answers getSlotLeaders and getClusterNodes"
        return [Finding(Grade.WARN, "leaders", f"{error}; {cure}")]
    coming = [directory.address(slot + window * WINDOW_SLOTS) for window in range(_WINDOWS)]
    addresses = [each for each in coming if isinstance(each, TpuAddress)]
    detail = f"{len(addresses)} of the next {_WINDOWS} have an address to dial"
    if obstacles := Counter(each for each in coming if isinstance(each, str)):
        [(obstacle, _)] = obstacles.most_common(1)
        findings = [Finding(Grade.WARN, "leaders", f"{detail}: {obstacle}; those sends go by RPC")]
    else:
        findings = [Finding(Grade.PASS, "leaders", detail)]
    if addresses:
        findings.append(await _handshakes(list(dict.fromkeys(addresses)), staked_key))
    return findings


async def _handshakes(addresses: Sequence[TpuAddress], staked_key: Keypair | None) -> Finding:
    configuration = quic.client_configuration(staked_key or Keypair())
    times_s: list[float] = []
    problems: list[str] = []

    async def shake_hands(address: TpuAddress) -> None:
        dialled_at = monotonic()
        try:
            (await quic.connect(address, configuration)).end()
        except Unavailable as error:
            problems.append(f"{address}: {error}")
        else:
            times_s.append(monotonic() - dialled_at)

    await asyncio.gather(*map(shake_hands, addresses))
    if not times_s:
        cure = "allow outbound UDP and its replies; until then sends go by RPC"
        return Finding(Grade.WARN, "QUIC", f"no leader connects ({problems[0]}); {cure}")
    detail = (
        f"{len(times_s)} of {len(addresses)} connect, in about {median(times_s) * 1000:.0f} ms, "
        f"with {'the staked' if staked_key else 'a throwaway'} key"
    )
    if problems:
        return Finding(Grade.WARN, "QUIC", f"{detail} ({problems[0]}); the rest get sends by RPC")
    return Finding(Grade.PASS, "QUIC", detail)
