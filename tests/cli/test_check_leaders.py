import re

import pytest
from solders.keypair import Keypair

from cranker.chain.rpc.node import Node
from cranker.inspection.findings import Grade
from cranker.inspection.leaders import check_leaders
from cranker.settings import settings_from
from tests.support.daemon import Daemon
from tests.support.forks import ForkedLocalnet


@pytest.fixture
async def net():
    async with ForkedLocalnet("public", leader_spread_s=0.01, slot_s=0.1) as net:
        yield net


async def test_each_obstacle_is_a_warning_that_names_it(net):
    async def findings(**variables):
        variables |= {"RPC_URL": net.rpc_url, "PROGRAM_ID": str(net.program_id), "KEYPAIR": "k"}
        settings = settings_from({f"CRANKER_{name}": text for name, text in variables.items()})
        async with Node([net.rpc_url]) as node:
            return (await check_leaders(node, settings, None)).findings

    assert [each.grade for each in await findings(DIRECT="off")] == [Grade.SKIP]
    assert not (await net.stats()).calls["getSlotLeaders"]
    assert [each.grade for each in await findings()] == [Grade.PASS, Grade.PASS]
    for faults, words in [
        ({"udp_blocked": True}, "allow outbound UDP"),
        ({"unlisted_leaders": 1.0}, "announces no QUIC address"),
        ({"disabled_methods": ["getClusterNodes"]}, "until an endpoint answers"),
    ]:
        await net.clear_faults()
        await net.set_faults(**faults)
        last = (await findings())[-1]
        assert (last.grade, words in last.detail) == (Grade.WARN, True), last


async def test_the_staked_key_is_tried_and_never_shown(net, tmp_path):
    operator, key, file = Daemon(net, await net.new_wallet(), tmp_path), Keypair(), tmp_path / "id"
    operator.variables |= {"staked_keypair": file}
    file.touch(0o600)
    file.write_text(str(key))
    code, out, err = await operator.command("check")
    assert code == 0, out
    assert re.search(rf"pass  CRANKER_STAKED_KEYPAIR +is the identity {key.pubkey()}", out)
    assert re.search(r"QUIC +\d of \d connect, .* with the staked key", out)

    for command, unusable in [("check", str(operator.wallets[0])), ("run", str(key)[:-6])]:
        file.write_text(unusable)
        code, more_out, more_err = await operator.command(command)
        assert (code, "CRANKER_STAKED_KEYPAIR" in more_out + more_err) == (2, True)
        assert unusable[:20] not in out + err + more_out + more_err
