import asyncio
import json
import signal
from dataclasses import replace
from functools import partial

import pytest
from solana.rpc.async_api import AsyncClient
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.cli.opener import reading
from cranker.cli.opener.orders import why_no_tokens
from cranker.curta import RunState, config_address, decode_config, decode_run
from cranker.curta.client import Client
from cranker.localnet.standin.models import standin_model
from tests.support.commands import refusal, started, succeeded
from tests.support.waiting import until

PROMPT = "Once \x1b[2Jupon\na time"


@pytest.fixture
async def opening(localnet):
    model = await localnet.publish_model("quick")
    return "opener", "open", str(model), "--prompt", PROMPT, "--max-tokens", "2"


@pytest.mark.real_clock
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


@pytest.mark.real_clock
async def test_the_turns_that_a_budget_pays_for_allow_for_the_share(localnet, operator, opening):
    config = decode_config((await localnet.account(config_address(localnet.program_id))).data)
    assert config.protocol_share_bps
    opening += ("--budget", str(3 * config.turn_reward))
    async with started(operator, *opening) as asking:
        assert b"pays for at most 2 turns" in await asking.stderr.readuntil(b"[y/N]")


@pytest.mark.real_clock
async def test_nothing_is_sent_without_a_budget_and_a_yes(localnet, operator, opening):
    before = await localnet.balance(operator.wallets[0])
    failing = (*opening[:2], str(await localnet.publish_model("fails-at-6")), *opening[3:])
    assert "give --budget: the run cannot be played here (turn 5 failed" in await refusal(
        operator, 2, *failing, "--yes"
    )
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
@pytest.mark.real_clock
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


@pytest.mark.parametrize("name", ["quick", "quick-rule1"])
async def test_with_no_budget_a_run_gets_exactly_what_it_takes(localnet, operator, name):
    await localnet.publish_model(name)
    order = name.upper(), "--prompt", "x" * 1_024, "--max-tokens", "2", "--json"
    quote = json.loads(await succeeded(operator, "opener", "quote", *order))
    opened = json.loads(await succeeded(operator, "opener", "open", *order, "--yes"))
    run = Pubkey.from_string(opened["run"])
    await localnet.turn_run(run, quote["turns"])
    head = await localnet.run_head(run)
    assert (head.state, head.budget_remaining) == (RunState.COMPLETE, 0)
    assert head.budget_deposited == quote["cost"]
    assert opened["cost"]["rent"] == quote["rent"]


async def test_a_name_or_the_start_of_an_address_serves_only_if_it_is_unambiguous(
    localnet, operator, opening
):
    options = (*opening[3:], "--budget", "1000000", "--yes")
    run = (await succeeded(operator, "opener", "open", opening[2][:6], *options)).strip()
    await succeeded(operator, "opener", "fund", run[:6], "5", "--yes")
    assert "4 characters" in await refusal(operator, 2, "opener", "cancel", run[:3], "--yes")
    theirs = str(await localnet.open_run("quick"))
    assert "of yours" in await refusal(operator, 2, "opener", "cancel", theirs[:8], "--yes")
    assert "of yours" in await refusal(operator, 2, "publisher", "claim", "quick", "--yes")
    await succeeded(operator, "opener", "cancel", run[:6], "--yes")
    assert "cancelled before" in (await operator.command("opener", "watch", run[:6]))[2]

    twin = await localnet.publish_model(replace(standin_model("quick"), name="Quick"))
    line = await refusal(operator, 2, "opener", "open", "quick", *options)
    assert str(twin) in line and opening[2] in line


async def test_watch_says_when_nobody_turns_a_funded_run(localnet, monkeypatch, capsys):
    monkeypatch.setattr(reading, "_STALLED_S", 0.05)
    run, lines = await localnet.open_run("quick", max_tokens=2), []

    def stalls():
        lines.extend(map(json.loads, capsys.readouterr().out.splitlines()))
        return [line["turns"] for line in lines if line["stalled"]]

    async with AsyncClient(localnet.rpc_url) as rpc:
        watch = asyncio.create_task(
            reading.follow(str(run), True, Client(rpc, localnet.program_id))
        )
        await until(stalls)
        await localnet.turn_run(run, 1)
        await until(lambda: stalls() == [0, 1])
        await localnet.cancel_run(run)
        await watch


@pytest.mark.parametrize(
    ("prompt_bytes", "words"), [(20, "ended the text"), (900, "context of 512")]
)
def test_a_run_with_no_tokens_says_why(prompt_bytes, words):
    assert words in why_no_tokens(standin_model("quick"), prompt_bytes)
