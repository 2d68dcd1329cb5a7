import errno
import os
import random
import re
import sqlite3
from contextlib import closing

import pytest
from solders.account import Account
from solders.hash import Hash
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.curta import config_address
from cranker.inspection import endpoints
from cranker.inspection.checkup import check_all
from cranker.inspection.findings import Grade
from cranker.inspection.program import check_program
from cranker.inspection.reads import node_for
from cranker.inspection.rehearsal import judge
from cranker.inspection.settings import check_settings
from cranker.inspection.state import check_state
from cranker.inspection.wallets import check_wallets
from cranker.ledger.errors import LedgerError
from cranker.ledger.ledger import Ledger
from cranker.ledger.storage.database import ledger_path
from cranker.model.records import Footprint
from cranker.rehearsal.compare import Comparison
from cranker.rehearsal.trials import Trial
from cranker.settings import review_variables, settings_from

SOMEWHERE = Pubkey(bytes([7]) * 32)


def settings_of(operator, **variables):
    merged = operator.variables | variables
    return settings_from({f"CRANKER_{name.upper()}": value for name, value in merged.items()})


def troubles(topic):
    return {f.subject: (f.grade, f.detail) for f in topic.findings if f.grade is not Grade.PASS}


@pytest.mark.real_clock
async def test_a_sound_set_up_passes_and_spends_nothing(localnet, operator):
    run = await localnet.open_run()
    operator.variables |= {"bundle_url": localnet.bundle_url}
    code, out, err = await operator.command("check")
    assert (code, err) == (0, ""), out
    passed = set(re.findall(r"^  pass  (\S+)", out, re.MULTILINE))
    assert passed >= {"CRANKER_KEYPAIR", "cluster", "lag", "methods", "scan", "websocket", "tips"}
    assert passed >= {"writing", "ledger", str(operator.wallets[0].pubkey()), "program", "config"}
    assert re.search(rf"pass  rehearsal +turn 0 of run {run} succeeds and pays", out)
    assert "a reward of 5,000 lamports; we turn from 6,000" in out
    assert "a price of 10,714 micro-lamports" in out
    stats = await localnet.stats()
    assert not stats.calls["sendTransaction"] + stats.bundle_calls["sendBundle"]
    assert not operator.variables["state_dir"].exists()


@pytest.mark.real_clock
async def test_it_works_beside_a_daemon(operator):
    async with operator as daemon:
        await daemon.ready()
        code, out, _ = await daemon.command("check")
    assert code == 0, out
    assert "belongs to this cluster and program" in out
    assert re.search(r"skip  rehearsal +no run is live", out)


async def test_every_bad_setting_is_named(operator):
    operator.variables |= {"max_loss": "lots", "min_profitt": 5}
    code, out, err = await operator.command("check")
    assert (code, err) == (2, "")
    assert re.search(r"FAIL  CRANKER_MAX_LOSS .*; give lamports", out)
    assert re.search(r"FAIL  CRANKER_MIN_PROFITT .*did you mean CRANKER_MIN_PROFIT\?", out)
    assert "Endpoint" not in out


async def test_a_bad_key_is_a_bad_setting_and_is_not_shown(operator):
    damaged = str(Keypair())[:-6]
    (operator.folder / "keys" / "0.json").write_text(damaged)
    code, out, err = await operator.command("check")
    assert code == 2
    assert "FAIL  CRANKER_KEYPAIR" in out
    assert damaged[:20] not in out + err


@pytest.mark.parametrize(
    ("content", "grade", "words"),
    [
        (None, Grade.FAIL, "give the path of a key file"),
        ("[1, 2, 3]", Grade.FAIL, "has 3 numbers"),
        (Keypair.from_seed(bytes(range(32))).to_json(), Grade.PASS, "holds 1 key"),
    ],
    ids=["missing", "damaged", "sound"],
)
def test_the_keys_are_judged_while_another_setting_is_bad(tmp_path, content, grade, words):
    file = tmp_path / "key.json"
    if content:
        file.touch(0o600)
        file.write_text(content)
    review = review_variables({"CRANKER_PROGRAM_ID": "x", "CRANKER_KEYPAIR": str(file)})
    [keys] = [f for f in check_settings(review)[0].findings if f.subject == "CRANKER_KEYPAIR"]
    assert keys.grade is grade
    assert words in keys.detail


async def test_an_amount_is_shown_as_it_was_read_and_a_secret_is_not(operator):
    operator.variables |= {"max_loss": 1, "bundle_key": "k3y", "program_id": "x"}
    _, out, err = await operator.command("check")
    assert re.search(r"pass  CRANKER_MAX_LOSS +is read as 1 lamport \(0\.000000001 SOL\)\n", out)
    assert re.search(r"pass  CRANKER_BUNDLE_KEY +is well formed\n", out)
    assert "k3y" not in out + err


@pytest.mark.parametrize(
    ("method", "switches", "grade"),
    [
        ("getSignatureStatuses", {"disabled_methods": ["getSignatureStatuses"]}, Grade.FAIL),
        ("getSignatureStatuses", {"no_history": True}, Grade.WARN),
        ("getGenesisHash", {"disabled_methods": ["getGenesisHash"]}, Grade.FAIL),
    ],
)
async def test_a_refused_method_is_named_once(localnet, operator, method, switches, grade):
    await localnet.set_faults(**switches)
    [topic] = (await endpoints.check_endpoints(settings_of(operator))).topics
    assert [f.grade for f in topic.findings if f"{method}: " in f.detail] == [grade]


async def test_an_endpoint_that_is_down_fails_without_its_secret(localnet, operator):
    await localnet.set_faults(down=True)
    operator.variables["rpc_url"] = f"{localnet.rpc_url}/path-s3cret?api-key=query-s3cret"
    code, out, err = await operator.command("check")
    assert (code, err) == (1, "")
    assert re.search(r"FAIL  cluster .*CRANKER_RPC_URL", out)
    assert "s3cret" not in out


async def test_each_endpoint_answers_for_itself(localnet, operator):
    lag_slots = 60  # more than pass while one answer is held up
    faults = [
        ({}, None),
        ({"other_genesis": True}, "cluster"),
        ({"lag_slots": lag_slots}, "lag"),
        ({"disabled_methods": ["getProgramAccounts"]}, "scan"),
        ({"disabled_methods": ["getSignatureStatuses"]}, "methods"),
        ({"ws_refuse": True}, "websocket"),
    ]
    urls = [localnet.rpc_url] + [(await localnet.add_endpoint())[0] for _ in faults[1:]]
    for number, (switches, _) in enumerate(faults):
        await localnet.set_faults(number, **switches)
    await localnet.wait_slots(lag_slots)
    checked = await endpoints.check_endpoints(settings_of(operator, rpc_url=",".join(urls)))
    failed = [{f.subject for f in t.findings if f.grade is Grade.FAIL} for t in checked.topics]
    assert failed == [{subject} - {None} for _, subject in faults]
    assert checked.usable_urls == [urls[0], *urls[2:]]


async def test_a_bundle_engine_that_wants_a_key_fails(localnet, operator):
    await localnet.set_faults(bundle_key="the-right-key")
    topics = []
    settings = settings_of(operator, bundle_url=localnet.bundle_url, bundle_key="another-key")
    await check_all(settings, [operator.wallets[0].pubkey()], topics.append)
    [engine] = [topic for topic in topics if topic.title.startswith("Bundle engine")]
    grade, detail = troubles(engine)["tips"]
    assert grade is Grade.FAIL
    assert "CRANKER_BUNDLE_KEY" in detail


@pytest.mark.parametrize(("dry_run", "grade"), [("off", Grade.FAIL), ("on", Grade.WARN)])
async def test_an_empty_wallet_matters_unless_the_run_is_dry(localnet, operator, dry_run, grade):
    settings = settings_of(operator, dry_run=dry_run)
    wallets = [operator.wallets[0].pubkey(), SOMEWHERE, localnet.program_id]
    async with node_for(settings, settings.rpc_urls) as node:
        topic = await check_wallets(node, settings, wallets)
    assert [finding.grade for finding in topic.findings] == [Grade.PASS, grade, Grade.FAIL]


async def test_faults_of_the_program_are_named(localnet, operator):
    async def found(**variables):
        settings = settings_of(operator, **variables)
        async with node_for(settings, settings.rpc_urls) as node:
            return troubles(await check_program(node, settings, SOMEWHERE))

    assert (
        "CRANKER_PROGRAM_ID is not a program" in (await found(program_id=SOMEWHERE))["program"][1]
    )
    assert (await found(min_profit=15_001))["break-even"][0] is Grade.WARN
    assert "limits" not in await found(max_loss=5_000, max_loss_per_hour=5_000)
    for limit in ("max_loss", "max_loss_per_hour"):
        grade, detail = (await found(**{limit: 4_999}))["limits"]
        assert grade is Grade.WARN
        assert detail.startswith(f"CRANKER_{limit.upper()} is 4,999 lamports, less than one fee")

    await localnet.open_run("never-pays")
    grade, detail = (await found())["rehearsal"]
    assert grade is Grade.FAIL
    assert "without paying" in detail

    await localnet.set_account(config_address(localnet.program_id), Account(0, b"", SOMEWHERE))
    assert "no Config account" in (await found())["config"][1]


@pytest.mark.parametrize(
    ("rehearsed", "simulated", "grade"),
    [
        (None, None, Grade.PASS),
        (None, "InvalidWeights", Grade.FAIL),
        ("CoreError", None, Grade.FAIL),
        ("CoreError", "CoreError", Grade.WARN),
    ],
)
def test_only_a_turn_that_succeeds_on_both_sides_passes(rehearsed, simulated, grade):
    trials = Trial((1,), 9, rehearsed), Trial((1,), 9, simulated)
    assert judge(SOMEWHERE, Comparison(0, Footprint((), (), 0), *trials)).grade is grade


async def test_a_ledger_must_be_of_this_cluster_and_program(tmp_path):
    ours, theirs = Hash.hash(b"ours"), Hash.hash(b"theirs")
    async with Ledger(tmp_path, lambda _: None) as ledger:
        await ledger.bind(ours, SOMEWHERE)
    before = sorted(tmp_path.iterdir())
    assert not troubles(check_state(tmp_path, SOMEWHERE, ours))
    assert "another cluster" in troubles(check_state(tmp_path, SOMEWHERE, theirs))["ledger"][1]
    assert (
        "belongs to program" in troubles(check_state(tmp_path, Pubkey.default(), ours))["ledger"][1]
    )
    assert sorted(tmp_path.iterdir()) == before


def test_an_unusable_state_folder_fails(tmp_path):
    (tmp_path / "ledger.sqlite3").write_text("not a database" * 100)
    assert "corrupt" in troubles(check_state(tmp_path, SOMEWHERE, None))["ledger"][1]
    below_a_file = check_state(tmp_path / "ledger.sqlite3" / "state", SOMEWHERE, None)
    assert troubles(below_a_file)["writing"][0] is Grade.FAIL


async def test_damage_to_any_page_of_the_ledger_fails_as_it_stops_the_daemon(tmp_path):
    ours, page_bytes = Hash.hash(b"ours"), 4_096
    async with Ledger(tmp_path, lambda _: None) as ledger:
        await ledger.bind(ours, SOMEWHERE)
    path = ledger_path(tmp_path)
    with closing(sqlite3.connect(path)) as db:
        db.execute("VACUUM")  # a spare page holds nothing to damage
    sound, files = path.read_bytes(), sorted(tmp_path.iterdir())
    assert len(sound) > 3 * page_bytes
    for start in range(0, len(sound), page_bytes):
        noise = random.Random(start).randbytes(page_bytes)
        path.write_bytes(damaged := sound[:start] + noise + sound[start + page_bytes :])
        grade, detail = troubles(check_state(tmp_path, SOMEWHERE, ours))["ledger"]
        assert grade is Grade.FAIL
        assert re.search("is corrupt .*restore a backup", detail)
        assert (path.read_bytes(), sorted(tmp_path.iterdir())) == (damaged, files)
        with pytest.raises(LedgerError, match="is corrupt"):
            async with Ledger(tmp_path, lambda _: None):
                pass


async def test_a_log_without_its_ledger_fails_as_it_stops_the_daemon(tmp_path):
    (tmp_path / "ledger.sqlite3-wal").write_bytes(b"entries")
    found = troubles(check_state(tmp_path, SOMEWHERE, None))
    with pytest.raises(LedgerError) as refusal:
        async with Ledger(tmp_path, lambda _: None):
            pass
    assert found == {"ledger": (Grade.FAIL, str(refusal.value))}


@pytest.mark.parametrize("below", ["", "not/yet/made"])
@pytest.mark.parametrize(
    ("number", "cure"),
    [
        (errno.ENOSPC, "its disk is full; free some space"),
        (errno.EDQUOT, "its disk is full; free some space"),
        (errno.EROFS, "it is read-only; check the mount and the permissions"),
        (errno.EACCES, "check the owner and permissions of the state folder"),
    ],
)
def test_the_cure_for_an_unwritable_folder_fits_the_cause(
    tmp_path, monkeypatch, below, number, cure
):
    def refuse(**_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("tempfile.TemporaryFile", refuse)
    grade, detail = troubles(check_state(tmp_path / below, SOMEWHERE, None))["writing"]
    assert grade is Grade.FAIL
    assert detail.endswith(cure)
    assert "CRANKER_STATE_DIR" not in detail


def test_a_state_folder_that_has_gone_missing_is_to_be_restored(tmp_path):
    (link := tmp_path / "state").symlink_to("unmounted")
    detail = f"{link} is a broken link; restore or mount what it points to"
    assert troubles(check_state(link, SOMEWHERE, None))["writing"] == (Grade.FAIL, detail)
