"""A dry run changes nothing that a real run reads, and is never in its way."""

import signal

from tests.daemon.scene import SINGLE, two_turns_a_slot
from tests.ledger.test_formats import format_1  # noqa: F401 (a fixture)
from tests.support.commands import succeeded
from tests.support.tools import reserved_address


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def test_the_flag_wins_and_an_older_releases_folder_is_left_as_it_was(scene, net, format_1):  # noqa: F811
    state_dir = format_1 / "old"
    state_dir.mkdir()
    (format_1 / "ledger.sqlite3").rename(state_dir / "ledger.sqlite3")
    before = files_in(state_dir)
    await net.open_run()
    dry = scene.prepare(state_dir=state_dir, dry_run="off")
    await dry.start("run", "--dry-run")
    await scene.skips(dry_run=1)
    await scene.restart(dry_run="on")  # which clears up after the killed one
    await scene.skips(dry_run=1)

    assert "this is a dry run" in await succeeded(dry, "status")
    del dry.variables["dry_run"]
    dry.variables["min_profit"] = "1 SOL"
    await succeeded(dry, "reload")
    await scene.skips(below_fee=1)
    dry.process.send_signal(signal.SIGHUP)
    await dry.until(lambda: len(dry.events("reloaded")) == 2)
    assert await dry.stop() == 0
    assert "nothing was sent" in dry.output.lower()
    assert files_in(state_dir) == before
    assert await scene.calls("sendTransaction") == 0


@two_turns_a_slot
async def test_a_daemon_starts_beside_a_dry_run_and_takes_its_port(scene, net):
    run = await scene.open_endless()
    with reserved_address() as address:
        daemon = scene.prepare(metrics_addr=address)
        dry = await scene.start(**daemon.variables, dry_run="on")
        await dry.ready()
        assert "starts paused" in await succeeded(daemon, "pause")
        await daemon.start()
        await scene.halts("paused")
    assert daemon.events("serving_metrics")[0]["address"] == address
    await succeeded(daemon, "resume")
    await scene.wins(3)
    await scene.completes(await net.open_run(SINGLE, max_tokens=1, reward=200_000))
    assert await dry.stop() == 0
    assert [line for line in dry.logs if line["level"] in ("warning", "error")] == []
    await net.cancel_run(run)
    await scene.close_books()
