import os
import sys

import pytest

from cranker.model.events import Stopping, Tick
from cranker.telemetry.health import SILENCE_LIMIT_S
from cranker.telemetry.systemd import Notifier
from tests.support.notify import NotifySocket
from tests.support.waiting import until

LINUX_ONLY = pytest.mark.skipif(sys.platform != "linux", reason="abstract sockets are Linux's")


@pytest.mark.parametrize("abstract", [False, pytest.param(True, marks=LINUX_ONLY)])
async def test_systemd_hears_of_start_health_and_stop(make_rig, monkeypatch, abstract):
    with NotifySocket(abstract=abstract) as systemd:
        monkeypatch.setenv("NOTIFY_SOCKET", systemd.address)
        monkeypatch.setenv("WATCHDOG_USEC", "300000")
        monkeypatch.delenv("WATCHDOG_PID", raising=False)
        rig = make_rig()

        def pings():
            return systemd.heard().count("WATCHDOG=1")

        def last_status():
            return [line for line in systemd.heard() if line.startswith("STATUS=")][-1]

        async with rig.serving():
            assert systemd.heard() == []
            rig.saw(Tick())
            await until(lambda: pings() >= 2)
            assert systemd.heard()[0] == "READY=1"
            assert last_status() == "STATUS=Not ready: the first scan for runs has not finished"
            rig.start()
            await until(lambda: last_status() == "STATUS=Ready")

            rig.now += SILENCE_LIMIT_S + 1
            await until(lambda: "no event for 16 s" in last_status())
            before = pings()
            rig.now += 1
            await until(lambda: "no event for 17 s" in last_status())
            assert pings() == before
            rig.saw(Tick())
            await until(lambda: pings() > before)

            rig.saw(Stopping())
            assert "STOPPING=1" in systemd.heard()
        assert systemd.heard().count("STOPPING=1") == systemd.heard().count("READY=1") == 1


@pytest.mark.parametrize(
    ("environ", "watchdog_s"),
    [
        ({}, None),
        ({"WATCHDOG_USEC": "30000000"}, 30),
        ({"WATCHDOG_USEC": "30000000", "WATCHDOG_PID": "ours"}, 30),
        ({"WATCHDOG_USEC": "30000000", "WATCHDOG_PID": "0"}, None),
        ({"WATCHDOG_USEC": "0"}, None),
        ({"WATCHDOG_USEC": "soon"}, None),
    ],
)
def test_the_watchdog_is_fed_only_if_it_is_ours(environ, watchdog_s):
    environ = {name: value.replace("ours", str(os.getpid())) for name, value in environ.items()}
    assert Notifier(environ).watchdog_s == watchdog_s


def test_a_missing_socket_is_mentioned_once(rig, tmp_path):
    notifier = Notifier({"NOTIFY_SOCKET": str(tmp_path / "gone")})
    notifier.send("READY=1")
    notifier.send("WATCHDOG=1")
    assert len(rig.lines("systemd_unreachable")) == 1
