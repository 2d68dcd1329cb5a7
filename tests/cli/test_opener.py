import json
import signal
from functools import partial

import pytest
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.curta import RunState, decode_run
from tests.support.commands import refusal, started, succeeded
from tests.support.waiting import until

PROMPT = "Once \x1b[2Jupon\na time"


@pytest.fixture
async def opening(localnet):
    model = await localnet.publish_model("quick")
    return "opener", "open", str(model), "--prompt", PROMPT, "--max-tokens", "2"


async def test_open_fund_watch_and_close_cost_what_they_said(localnet, operator, opening):
    [wallet] = operator.wallets
    balance = await localnet.balance(wallet)

    async def spend(*arguments):
        nonlocal balance
        result = json.loads(await succeeded(operator, *arguments, "--yes", "--json"))
        cost = result["cost"]
        assert cost["balance"] == balance
        balance += cost["received"] - cost["fees"] - cost["rent"] - cost["budget"]
        assert await localnet.balance(wallet) == balance
        return result

    address = (await spend(*opening, "--budget", "100"))["run"]
    run = Pubkey.from_string(address)
    async with started(operator, "opener", "watch", address) as watching:
        await watching.stderr.readuntil(b"cranker opener fund")
        assert (await spend("opener", "fund", address, "0.001 SOL"))["cost"]["budget"] == 10**6
        await localnet.turn_run(run, 12)
        out, err = await watching.communicate()
    told = decode_run((await localnet.account(run)).data)
    assert (watching.returncode, told.head.state) == (0, RunState.COMPLETE)
    assert out.decode() == f"Once \\x1b[2Jupon\na time{told.text}\n"
    assert b"2 tokens in 12 turns" in err

    assert (await spend("opener", "close", address))["cost"]["received"] > 0
    assert await localnet.account(run) is None
    assert not list((operator.folder / "state" / "pending").iterdir())


async def test_nothing_is_sent_without_a_budget_and_a_yes(localnet, operator, opening):
    before = await localnet.balance(operator.wallets[0])
    assert "give --budget" in await refusal(operator, 2, *opening, "--yes")
    opening += ("--budget", "1000000")
    assert "give --yes" in await refusal(operator, 1, *opening)
    async with started(operator, *opening) as asking:
        assert b"0.001000000 SOL" in await asking.stderr.readuntil(b"[y/N]")
        assert "already running" in await refusal(operator, 1, *opening, "--yes")
        asking.send_signal(signal.SIGINT)
        assert await asking.wait() == 1
    operator.variables["dry_run"] = "on"
    assert "CRANKER_DRY_RUN" in await refusal(operator, 1, *opening, "--yes")
    assert await localnet.balance(operator.wallets[0]) == before


@pytest.mark.localnet(slot_s=0.4)
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
async def test_an_interrupted_open_is_finished_and_not_repeated(localnet, operator, opening, stop):
    opening += ("--budget", "1000000", "--json")
    pending = operator.folder / "state" / "pending"
    await localnet.set_faults(drop_sends=1.0)
    async with started(operator, *opening) as first:
        first.stdin.write(b"y\n")
        await until(lambda: any(b"}}" in each.read_bytes() for each in pending.glob("*")))
        first.send_signal(stop)
        assert await first.wait() != 0
    await localnet.clear_faults()

    result = json.loads(await succeeded(operator, *opening))
    listed = json.loads(await succeeded(operator, "opener", "list", "--json"))["runs"]
    assert (result["resumed"], result["cost"]) == (True, None)
    assert [each["run"] for each in listed] == [result["run"]]


async def test_only_its_opener_cancels_a_run_and_the_flag_names_the_key(
    localnet, operator, opening
):
    key_file = operator.folder / "author.json"
    key_file.write_text((await localnet.new_wallet()).to_json())
    key_file.chmod(0o600)
    as_author = partial(succeeded, operator, "opener")
    flags = ("--yes", "--keypair", str(key_file))
    run = (await as_author(*opening[1:], "--budget", "1000000", *flags)).removesuffix("\n")
    assert "was opened by" in await refusal(operator, 1, "opener", "cancel", run, "--yes")
    del operator.variables["keypair"]
    await as_author("cancel", run, *flags)
    assert json.loads(await as_author("watch", run, "--json"))["state"] == "cancelled"


async def test_several_keys_are_not_guessed_between(operator):
    (operator.folder / "keys" / "other.json").write_text(Keypair().to_json())
    assert "--keypair" in await refusal(operator, 2, "opener", "list")
