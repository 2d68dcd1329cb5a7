"""Starting, refusing to start, stopping, being killed, and the ledger through all of it."""

import asyncio
import random
import resource
import sqlite3
from contextlib import closing

from solders.pubkey import Pubkey

from tests.daemon.scene import SINGLE, turns_in


async def refusal(daemon, **variables):
    """The exit code and the last line of a start that must fail."""
    kept = daemon.variables
    daemon.variables = kept | variables
    code, out, err = await daemon.command("run")
    daemon.variables = kept
    assert "Traceback" not in out + err
    return code, err.splitlines()[-1]


async def test_a_start_that_cannot_work_is_refused_in_a_line_that_names_the_cause(scene, net):
    daemon = scene.prepare()
    for variables, named in [
        ({"max_loss": "plenty"}, "CRANKER_MAX_LOSS"),
        ({"keypair": scene.folder / "missing.json"}, "CRANKER_KEYPAIR"),
        ({"program_id": Pubkey.new_unique()}, "CRANKER_PROGRAM_ID"),
        ({"program_id": Pubkey.default()}, "no curta Config"),
    ]:
        code, line = await refusal(daemon, **variables)
        assert (code, named in line) == (2, True), line

    # None of those has tied the folder to anything.
    await daemon.start()
    await scene.completes(await net.open_run())
    code, line = await refusal(daemon)
    assert (code, "another cranker" in line) == (1, True), line
    report, _ = await scene.close_books()

    other_url, _ = await net.add_endpoint()
    await net.set_faults(1, other_genesis=True)
    code, line = await refusal(daemon, rpc_url=other_url)
    assert (code, "correct the URL" in line) == (2, True), line
    # A node that strays is no bad setting, and systemd tries again after any code but 2.
    await net.set_faults(other_genesis=True)
    code, line = await refusal(daemon)
    assert (code, "the node has left the cluster" in line) == (1, True), line
    after = await daemon.report()
    # The call that found the other cluster was made, and is booked.
    changed = {key for key, value in report.items() if after[key] != value}
    assert {key for key in changed if "call" not in key} <= {"profit_all_in_lamports"}


async def test_sigterm_is_obeyed_while_no_endpoint_answers(scene, net):
    await net.set_faults(hangs=1.0)
    daemon = await scene.start()
    assert (await daemon.get("/readyz"))[0] == 503
    assert await daemon.stop() == 0


async def test_the_books_are_exact_after_repeated_kills_with_turns_in_flight(scene, net):
    chance, tokens = random.Random(7), 20
    run, endless = await asyncio.gather(
        net.open_run(SINGLE, max_tokens=tokens), scene.open_endless()
    )
    await net.set_faults(drop_sends=0.02, lose_send_replies=0.05)
    daemon = await scene.start()
    recoveries = 0
    while recoveries < 4:
        await scene.wins(chance.randint(5, 30))
        await scene.restart()
        [starting] = await daemon.until(lambda: daemon.events("starting"))
        recoveries += starting["unsettled"] > 0
    await net.clear_faults()
    await net.cancel_run(endless)
    await scene.completes(run)

    report, _ = await scene.close_books()
    turns = turns_in(SINGLE, tokens) + (await net.run_head(endless)).turns
    assert (report["turns_won"], report["turns_unknown"]) == (turns, 0)


async def test_nothing_is_sent_while_the_ledger_cannot_be_written(scene, net):
    run = await scene.open_endless()
    daemon = await scene.start()
    await scene.wins(20)

    path = daemon.variables["state_dir"] / "ledger.sqlite3"
    with closing(sqlite3.connect(path, isolation_level=None, timeout=60)) as other:
        other.execute("BEGIN IMMEDIATE")
        await scene.halts("ledger")
        [said, *_] = await daemon.until(lambda: daemon.events("ledger_unwritable"))
        assert "write lock" in said["reason"]
        assert (await daemon.get("/readyz"))[0] == 503
        await scene.quiet()
        report = await daemon.report()
        known = report["transactions"] + report["unsettled_transactions"]
        sent = await scene.calls("sendTransaction")
        await net.wait_slots(10)
        assert await scene.calls("sendTransaction") == sent
        assert (await scene.books()).landed <= known

    await scene.wins(20)
    await net.cancel_run(run)
    await scene.close_books()


async def test_a_disk_that_takes_no_more_stops_sending_and_loses_no_booking(scene, net):
    run = await scene.open_endless()
    daemon = await scene.start()
    await scene.wins(20)

    pid = daemon.process.pid
    usual = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, usual[1]))
    await scene.halts("ledger")
    [said, *_] = await daemon.until(lambda: daemon.events("ledger_unwritable"))
    assert "disk" in said["reason"]
    await scene.quiet()
    resource.prlimit(pid, resource.RLIMIT_FSIZE, usual)

    await scene.wins(20)
    await net.cancel_run(run)
    await scene.close_books()
