import asyncio
import subprocess
import sys
from dataclasses import replace
from email import message_from_bytes, policy

import pytest

from cranker.model.reasons import MEANING, Reason
from cranker.model.snapshot import WalletView
from cranker.settings import SettingsError, settings_from
from cranker.telemetry.notices import delivery
from cranker.telemetry.notices.alarms import Alarms, Trouble
from cranker.telemetry.notices.announcer import Announcer
from cranker.telemetry.notices.outbox import BURST, MOST_WAITING, SPACING_S, Outbox
from cranker.telemetry.notices.troubles import troubles
from tests.settings.test_docs import REQUIRED
from tests.support.webhook import webhook
from tests.telemetry.test_status import BIG, CALM

DAY_S = 86_400


def told(trouble_at, until_s, **options):
    alarms = Alarms()
    steps = ((now, trouble_at(now)) for now in range(until_s))
    return [
        (now, notice)
        for now, trouble in steps
        for notice in alarms.step({"it": trouble} if trouble else {}, now, **options)
    ]


@pytest.mark.parametrize(
    ("present", "notices"),
    [
        (lambda now: now < 50, []),
        (lambda now: now % 100 < 50, []),
        (lambda now: now < 200, [(60, "bad"), (204, "over")]),
        (lambda now: now < 200 and now % 3 == 0, [(60, "bad"), (203, "over")]),
    ],
)
def test_a_trouble_is_told_once_it_has_lasted_and_again_when_it_is_over(present, notices):
    assert told(lambda now: present(now) and Trouble("bad", "over", 60), 400) == notices


def test_one_that_flaps_all_day_is_told_a_few_times():
    notices = told(lambda now: now % 120 < 60 and Trouble("bad", "over"), DAY_S)
    assert [text for _, text in notices] == ["bad", "over", "bad", "over", "bad"]


def test_one_that_grows_is_told_again_and_none_ends_while_that_is_unsure():
    extents = {0: 5, 1: 5, 2: 9, 3: 4}
    notices = told(lambda t: t in extents and Trouble("bad", "", 0, extents[t]), 99, sure=False)
    assert notices == [(0, "bad"), (2, "bad")]


def test_a_notice_each_second_makes_few_and_short_messages_that_end_with_the_latest():
    outbox, messages = Outbox(), []
    for now in range(3_600):
        outbox.post(str(now))
        if message := outbox.message(now):
            assert message[-1] == str(now) and len(message) <= MOST_WAITING + 1
            outbox.delivered(message, now)
            messages.append(message)
    assert len(messages) == BURST + 3_599 // SPACING_S
    assert messages[-1][0] == f"Older notices left out: {SPACING_S - MOST_WAITING:.0f}."


@pytest.mark.parametrize(
    ("halt", "wallet", "unready", "names"),
    [
        (None, WalletView(10**8, low=False), [], []),
        (None, WalletView(10**6, low=False, fuse_lamports=10**7), [], []),
        (None, WalletView(10**6, low=False), [], [f"low {BIG}"]),
        (Reason.WALLET_LOW, WalletView(0, low=True), [], [f"low {BIG}"]),
        (Reason.UNPAID, WalletView(10**8, low=False), [], ["unpaid"]),
        (Reason.PAUSED, WalletView(10**8, low=False), ["no endpoint"], ["paused", "unready"]),
        (Reason.UNSETTLED, WalletView(10**8, low=False), [], ["unready"]),
    ],
)
def test_each_fault_is_one_trouble(halt, wallet, unready, names):
    snapshot = replace(CALM, halt=halt, wallets={BIG: wallet})
    assert list(troubles(snapshot, [*unready, MEANING[halt]] if halt else unready, {})) == names


@pytest.mark.parametrize(
    ("text", "urls"),
    [
        ("tgram://1:a/2, slack://a/b/#c", ("tgram://1:a/2", "slack://a/b/#c")),
        ("mailto://u:p@h?to=a@h,b@h json://h,", ("mailto://u:p@h?to=a@h,b@h", "json://h")),
        ("json://h\r\njson://h", ("json://h",)),
    ],
)
def test_urls_are_split_only_between_urls(text, urls):
    assert settings_from(REQUIRED | {"CRANKER_NOTIFY": text}).notify_urls == urls


def test_what_is_no_url_is_refused_unquoted():
    with pytest.raises(SettingsError, match=r"^CRANKER_NOTIFY has something") as raised:
        settings_from(REQUIRED | {"CRANKER_NOTIFY": "s3cr3t-token"})
    assert "s3cr3t" not in str(raised.value)


def test_the_daemon_never_imports_apprise():
    check = "import sys, cranker.service; sys.exit('apprise' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


async def test_a_strangers_text_stays_text_and_what_was_unsent_outlasts_a_restart(tmp_path):
    async with webhook() as hook:
        settings = settings_from(REQUIRED | {"CRANKER_NOTIFY": f"json://{hook.address}/in"})
        first = Announcer(tmp_path, "Cranker", lambda: settings)
        first.announce("@everyone <!channel> <b>[pay](https://evil.example)\nHalted \x1b[2J")
        first.save()
        async with asyncio.TaskGroup() as tasks:
            await Announcer(tmp_path, "Cranker", lambda: settings).flush(tasks)
    [body] = hook.bodies("/in")
    assert "everyone" in body["message"]
    assert not [mark for mark in ("@", "<", "](", "://", "\n", "\x1b") if mark in body["message"]]
    assert hook.address not in (tmp_path / "notices.json").read_text()


async def test_a_notice_goes_through_the_proxy():
    async with webhook() as proxy:
        proxies = {"http_proxy": f"http://{proxy.address}"}
        assert await delivery.deliver("json://127.0.0.1:1/in", "Cranker", "Hello", proxies) is None
    assert proxy.bodies("/in")[0]["message"] == "Hello"


async def test_mail_arrives():
    mails = []

    async def converse(reader, writer):
        writer.write(b"220 here\r\n")
        async for line in reader:
            if line.upper().startswith(b"DATA"):
                writer.write(b"354 go on\r\n")
                mails.append((await reader.readuntil(b"\r\n.\r\n"))[:-3])
            writer.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")
        writer.close()

    async with await asyncio.start_server(converse, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        url = f"mailto://127.0.0.1:{port}?from=cranker@example.com&to=operator@example.com"
        assert await delivery.deliver(url, "Cranker", "Halted", {}) is None
    mail = message_from_bytes(mails[0], policy=policy.default)
    assert mail["Subject"] == "Cranker" and "Halted" in mail.get_body().get_content()
