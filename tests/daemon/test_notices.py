"""Notices and heartbeats, sent by real processes to a server of our own."""

import pytest

from tests.daemon.scene import two_turns_a_slot
from tests.support.commands import refusal, succeeded
from tests.support.webhook import webhook

SECRET = "s3cr3t-t0k3n"


@pytest.fixture
async def hook():
    async with webhook() as hook:
        yield hook


@two_turns_a_slot
async def test_the_operator_is_told_once_and_a_hung_service_holds_nothing_up(scene, hook):
    await scene.open_endless()
    daemon = await scene.start(
        notify=f"json://{hook.address}/hang?rto=600 json://{hook.address}/{SECRET}",
        heartbeat_url=f"http://{hook.address}/beat-{SECRET}",
    )

    def count(words):
        return sum(body["message"].count(words) for body in hook.bodies(f"/{SECRET}"))

    await daemon.until(lambda: (f"/beat-{SECRET}", "") in hook.requests)
    hook.status = 500
    await succeeded(daemon, "pause")
    await daemon.until(lambda: daemon.events("notice_undelivered"))
    hook.status = 200
    await daemon.until(lambda: count("Halted (paused)"))
    await succeeded(daemon, "resume")
    await scene.wins(5)
    assert await daemon.stop() == 0
    assert count("Halted (paused)") == 1
    assert SECRET not in daemon.output


async def test_check_sends_a_test_only_if_asked_and_a_bad_url_is_refused(scene, hook):
    assert "nobody to tell" in (await scene.prepare().command("check", "--notify"))[1]
    daemon = scene.prepare(notify=f"json://{hook.address}/in")
    assert "is understood" in await succeeded(daemon, "check") and not hook.requests
    await succeeded(daemon, "check", "--notify")
    assert "This is a test" in hook.bodies("/in")[0]["message"]

    hook.status = 403
    daemon.variables["notify"] += f",nosuchservice://{SECRET}"
    code, out, err = await daemon.command("check", "--notify")
    assert code == 1 and "refused the message" in out and "not a URL that apprise" in out
    line = await refusal(daemon, 2, "run")
    assert "CRANKER_NOTIFY has a URL, number 2" in line and SECRET not in out + err + line
