"""Notices and heartbeats, sent by real processes to a server of our own."""

import json

import pytest

from cranker.localnet.handle import SOL
from tests.daemon.scene import two_turns_a_slot
from tests.support.commands import refusal, succeeded
from tests.support.webhook import webhook

SECRET = "s3cr3t-t0k3n"


@pytest.fixture
async def hook():
    async with webhook() as hook:
        yield hook


@two_turns_a_slot
async def test_the_operator_is_told_once_and_a_hung_service_holds_nothing_up(scene, net, hook):
    await scene.open_endless()
    daemon = await scene.start(
        notify=f"json://{hook.address}/hang?rto=600 json://{hook.address}/{SECRET}",
        heartbeat_url=f"http://{hook.address}/beat-{SECRET}",
    )

    def count(words):
        return sum(body["message"].count(words) for body in hook.bodies(f"/{SECRET}"))

    await daemon.until(lambda: (f"/beat-{SECRET}", "") in hook.requests)
    hook.status = 500
    await net.withdraw(scene.wallet, SOL)
    await daemon.until(lambda: daemon.events("notice_undelivered"))
    hook.status = 200
    await daemon.until(lambda: count("1,000,005,000 lamports left"))
    await scene.wins(5)

    await succeeded(daemon, "pause")
    await daemon.until(lambda: count("Halted (paused)"))
    assert "Paused" in (await succeeded(daemon, "status"))[:60]
    assert "1,000,005,000 lamports left" in await succeeded(daemon, "acknowledge")
    await scene.quiet()

    def all_taken():
        """A message that a stop cuts short is sent again."""
        memory = json.loads((daemon.variables["state_dir"] / "notices.json").read_text())
        return not all(outbox["waiting"] for outbox in memory["outboxes"].values())

    await daemon.until(all_taken)
    assert await daemon.stop() == 0
    await daemon.start()
    await scene.halts("paused")
    await succeeded(daemon, "resume")
    await daemon.until(lambda: count("No longer halted") and count("acknowledged"))
    assert "withdrawn" not in json.loads(await succeeded(daemon, "status", "--json"))["summary"]
    assert count("Halted (paused)") == count("lamports left") == 1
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
