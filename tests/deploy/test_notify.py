"""The daemon as systemd meets it."""

import pytest

from tests.support.daemon import Daemon
from tests.support.notify import NotifySocket
from tests.support.tools import ROOT

pytestmark = pytest.mark.real_clock


async def test_it_reports_start_readiness_life_and_stop(localnet, tmp_path):
    wallet = await localnet.new_wallet(10**9)
    daemon = Daemon(localnet, wallet, tmp_path)
    with NotifySocket() as systemd:
        daemon.extra_environment = {"NOTIFY_SOCKET": systemd.address, "WATCHDOG_USEC": "1500000"}
        async with daemon:
            await daemon.until(lambda: "STATUS=Ready" in systemd.heard())
            assert systemd.heard()[0] == "READY=1"
            assert await daemon.get("/readyz") == await daemon.get("/healthz") == (200, "ok\n")
            pings = systemd.heard().count("WATCHDOG=1")
            await daemon.until(lambda: systemd.heard().count("WATCHDOG=1") >= pings + 2)
            assert await daemon.stop() == 0
        assert "STOPPING=1" in systemd.heard()


async def test_the_example_settings_as_shipped_stop_the_unit_for_good(localnet, tmp_path):
    example = (ROOT / "deploy/systemd/cranker.env").read_text().splitlines()
    daemon = Daemon(localnet, await localnet.new_wallet(10**9), tmp_path)
    unset = dict(line.split("=") for line in example if line.startswith("CRANKER_"))
    with NotifySocket() as systemd:
        daemon.extra_environment = unset | {"NOTIFY_SOCKET": systemd.address}
        code, _, error = await daemon.command("run")
        assert systemd.heard() == []
    assert "CRANKER_RPC_URL" in error
    unit = (ROOT / "deploy/systemd/cranker.service").read_text()
    assert f"\nRestartPreventExitStatus={code}\n" in unit
