import asyncio
import io
import os
import re
import sys
from contextlib import asynccontextmanager
from dataclasses import replace

import psutil
import pytest
from rich.console import Console
from solders.pubkey import Pubkey

from cranker.cli.demo.score import FinalBooks, Progress, Score
from cranker.cli.demo.view import closing_words, frame
from cranker.curta import decode_run
from cranker.localnet.standin.llama.seeded import random_checkpoint
from cranker.localnet.standin.models import standin_model
from cranker.localnet.standin.runs import run_account
from cranker.telemetry.text import inert
from tests.standin import reference
from tests.support.checkpoints import save_checkpoint


@asynccontextmanager
async def demo(folder, *arguments, **variables):
    (folder / "tmp").mkdir()
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "cranker", "demo", *arguments),
        env=os.environ | {"TMPDIR": str(folder / "tmp"), "CRANKER_METRICS_ADDR": ""} | variables,
        cwd=folder,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


def assert_equal_books(out):
    rows = re.findall(r"^(\w+)[\w, ]+?  +(-?[\d,]+) +(-?[\d,]+)  equal$", out, re.MULTILINE)
    assert [label for label, *_ in rows] == ["Turns", "Rewards", "Fees", "Tips", "Profit"]
    assert all(ours == theirs for _, ours, theirs in rows)
    assert int(rows[0][1].replace(",", "")) > 0
    assert "The chain is a stand-in" in out


async def test_it_earns_whatever_the_settings_say(tmp_path):
    (tmp_path / ".env").write_text("CRANKER_DRY_RUN=1\nCRANKER_MAX_LOS='\n")
    async with demo(tmp_path, CRANKER_RPC_URL="nonsense", CRANKER_MIN_PROFIT="1 SOL") as process:
        out, err = await process.communicate()
    assert (process.returncode, err) == (0, b"")
    assert b"\x1b" not in out
    assert re.search(rb"turns/s  won [\d,]+  lost \d+  rival won [1-9]", out)
    assert_equal_books(out.decode())
    assert not list((tmp_path / "tmp").iterdir())


async def test_stopped_in_mid_race_it_closes_its_books_and_leaves_nothing(tmp_path):
    async with demo(tmp_path, "--forever") as process:
        while not re.search(rb"turns/s  won [1-9]", line := await process.stdout.readline()):
            assert line, await process.stderr.read()
        children = psutil.Process(process.pid).children(recursive=True)
        process.terminate()
        out, err = await process.communicate()
    assert (process.returncode, err) == (0, b"")
    assert_equal_books(out.decode())
    assert len(children) >= 2
    assert not [child for child in children if child.is_running()]
    assert not list((tmp_path / "tmp").iterdir())


async def test_with_a_checkpoint_it_tells_what_floating_point_tells(tmp_path):
    checkpoint, prompt = random_checkpoint(), "a \x1b[2J"
    path, _ = save_checkpoint(checkpoint, tmp_path)
    async with demo(tmp_path, "--model", path, "--prompt", prompt, "--max-tokens", "6") as process:
        out, err = await process.communicate()
    assert (process.returncode, err) == (0, b"")
    tokens = reference.generate(checkpoint, prompt, 6)
    story = prompt + reference.decode(checkpoint, reference.encode(checkpoint, prompt)[-1], tokens)
    told = re.findall(r"^model wrote: (.*)$", out.decode(), re.MULTILINE)
    assert "".join(told).replace(" ", "") == "".join(map(inert, story.split("\n"))).replace(" ", "")
    assert b"\x1b" not in out
    assert_equal_books(out.decode())


async def test_a_metrics_address_in_use_is_one_line(tmp_path):
    async with await asyncio.start_server(lambda *_: None, "127.0.0.1", 0) as server:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with demo(tmp_path, CRANKER_METRICS_ADDR=address) as process:
            _, err = await process.communicate()
    assert process.returncode == 2
    [line] = err.decode().splitlines()
    assert f"CRANKER_METRICS_ADDR: cannot listen on {address}" in line
    assert not list((tmp_path / "tmp").iterdir())


def test_books_that_differ_by_a_lamport_do_not_agree():
    keys = ("turns_won", "rewards_lamports", "fees_lamports", "tips_lamports", "profit_lamports")
    ledger = dict.fromkeys(keys, 7)
    books = FinalBooks(ledger, ledger | {"fees_lamports": 8})
    assert not books.agree
    assert re.search(r"Fees, lamports +7 +8  DIFFERENT", closing_words(books, real_model=False))


@pytest.mark.parametrize("width", [30, 80, 200])
def test_a_frame_fits_24_lines_and_shows_text_inert(width):
    run = decode_run(run_account(standin_model("quick"), Pubkey.default(), max_tokens=2).data)
    run = replace(run, text=" long" * 200 + " \x1b[2J[red]\n")
    console = Console(file=io.StringIO(), width=width, color_system=None)
    console.print(frame(Score(runs=[Progress("quick", run, 12)] * 3), width))
    picture = console.file.getvalue()
    assert len(picture.splitlines()) < 24
    assert picture.count(r"\x1b[2J[red]") == 3
    assert "\x1b" not in picture


def test_speed_is_that_of_the_last_seconds():
    score = Score()
    for second in range(100):
        score.turns["won"] += 5 if second < 90 else 30
        score.advance(second)
    assert score.turns_per_s == 30
