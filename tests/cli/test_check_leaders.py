import re

import pytest
from solders.keypair import Keypair

from cranker.chain.rpc.node import Node
from cranker.inspection.findings import Grade
from cranker.inspection.leaders import check_leaders
from cranker.settings import settings_from

pytestmark = pytest.mark.localnet(profile="public", leader_spread_s=0.01, slot_s=0.1)


async def test_each_obstacle_is_a_warning_that_names_it(localnet):
    async def findings(**variables):
        variables |= {
            "RPC_URL": localnet.rpc_url,
            "PROGRAM_ID": str(localnet.program_id),
            "KEYPAIR": "k",
        }
        settings = settings_from({f"CRANKER_{name}": text for name, text in variables.items()})
        async with Node([localnet.rpc_url]) as node:
            return (await check_leaders(node, settings, None)).findings

    assert [each.grade for each in await findings(DIRECT="off")] == [Grade.SKIP]
    assert not (await localnet.stats()).calls["getSlotLeaders"]
    assert [each.grade for each in await findings()] == [Grade.PASS, Grade.PASS]
    for faults, words in [
        ({"udp_blocked": True}, "allow outbound UDP"),
        ({"unlisted_leaders": 1.0}, "announces no QUIC address"),
        ({"disabled_methods": ["getClusterNodes"]}, "until an endpoint answers"),
    ]:
        await localnet.clear_faults()
        await localnet.set_faults(**faults)
        last = (await findings())[-1]
        assert (last.grade, words in last.detail) == (Grade.WARN, True), last


async def test_the_staked_key_is_tried_and_never_shown(operator, tmp_path):
    key, file = Keypair(), tmp_path / "id"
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
