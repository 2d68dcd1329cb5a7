import asyncio
import json

import pytest
from solders.keypair import Keypair

from cranker.curta import RunState
from cranker.model.reasons import MEANING, Reason
from tests.support.clusters import daemon_for


@pytest.fixture
async def operator(localnet, tmp_path):
    return daemon_for(localnet, Keypair(), tmp_path)


async def test_runs_come_best_first_with_the_daemons_reasons(localnet, operator):
    shunned = await localnet.new_wallet()
    small, large, cheap, poor, denied, cancelled = await asyncio.gather(
        localnet.open_run(max_tokens=1),
        localnet.open_run(max_tokens=3),
        localnet.open_run(reward=5_999),
        localnet.open_run(budget=50_000),
        localnet.open_run(opener=shunned),
        localnet.open_run(),
    )
    await asyncio.gather(localnet.turn_run(poor, 2), localnet.cancel_run(cancelled))
    operator.variables["deny_openers"] = shunned.pubkey()
    code, out, err = await operator.command("runs", "--json")
    assert (code, err) == (0, "")
    runs = json.loads(out)["runs"]
    assert [(run["address"], run["expected_profit_lamports"]) for run in runs[:2]] == [
        (str(large), 18 * 15_000),
        (str(small), 6 * 15_000),
    ]
    assert {run["address"]: run["reason"] for run in runs[2:]} == {
        str(cheap): "below_fee",
        str(poor): "underfunded",
        str(denied): "denied",
        str(cancelled): "not_running",
    }
    assert runs[-1]["state"] == "cancelled"


async def test_a_long_list_is_cut_but_counted(localnet, operator):
    await localnet.place_runs(300, state=RunState.COMPLETE)
    await localnet.place_runs(50, reward=100)
    [good] = await localnet.place_runs(1)
    _, short, _ = await operator.command("runs")
    _, whole, _ = await operator.command("runs", "--all")
    assert short.splitlines()[1].startswith(str(good))
    assert "...and 331 more" in short
    assert f" 50  below_fee    {MEANING[Reason.BELOW_FEE]}" in short
    assert whole.count("  complete  ") == 300


async def test_one_run_shows_a_strangers_text_inert(localnet, operator):
    prompt = "Hi\x1b[2J\x7f\x9b\u202e\nVerdict   forged"
    run = await localnet.open_run(max_tokens=3, prompt=prompt)
    await localnet.turn_run(run, 6)
    code, text, _ = await operator.command("runs", str(run)[:10])
    _, document, _ = await operator.command("runs", str(run), "--json")
    fields = json.loads(document)
    assert (fields["prompt"], fields["model_name"]) == (prompt, "quick")
    assert (fields["generated"], fields["estimated_turns_left"]) == (1, 12)
    assert code == 0
    assert fields["text"].strip() and f"  | {fields['text']}\n" in text
    assert "  | Verdict   forged" in text
    assert (text + document).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ("no account", 1, "no account at that address"),
        ("no run", 1, "cannot be read as a run"),
        ("no program", 2, "CRANKER_PROGRAM_ID is not a program"),
        ("no scan", 1, "getProgramAccounts"),
    ],
)
async def test_a_failure_is_one_line_and_never_no_runs(localnet, operator, fault, code, words):
    arguments = {"no account": [Keypair().pubkey()], "no run": [localnet.program_id]}.get(fault, [])
    if fault == "no program":
        operator.variables["program_id"] = Keypair().pubkey()
    if fault == "no scan":
        await localnet.set_faults(disabled_methods=["getProgramAccounts"])
    operator.variables["rpc_url"] += "/?api-key=s3cret-value"
    exited, out, err = await operator.command("runs", *map(str, arguments))
    assert (exited, out) == (code, "")
    [line] = err.splitlines()
    assert words in line
    assert "s3cret" not in line


async def test_a_sponsored_run_is_counted_and_explained_as_sponsored(localnet, operator):
    run = await localnet.open_run()
    _, out, _ = await operator.command("runs", str(run), "--json")
    model = json.loads(out)["model"]
    operator.variables |= {"sponsor_models": model, "sponsor_budget_per_hour": 100_000}
    _, listing, _ = await operator.command("runs")
    _, detail, _ = await operator.command("runs", str(run))
    assert "1  sponsored  it is turned first" in listing
    assert "sponsored: it is turned first" in detail
