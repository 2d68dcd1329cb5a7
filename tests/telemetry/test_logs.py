"""Each case runs in its own process, since configuring logs changes the whole of one."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from cranker.telemetry.logs import MAX_QUEUED_LINES
from cranker.telemetry.text import inert

PRELUDE = """
import asyncio, logging, sys, threading, warnings, structlog
from solders.keypair import Keypair
from cranker.chain.keys.secrets import hide_keypair, hide_url
from cranker.telemetry.logs import configure_logs
URL = "https://user-name:pass-word@rpc.example/path-token?key=query-token"
KEY = Keypair.from_seed(bytes(range(32)))
hide_url(URL)
hide_keypair(KEY)
configure_logs("info")
log = structlog.get_logger()
"""


def command(script):
    return [sys.executable, "-c", PRELUDE + script]


def logged(script):
    done = subprocess.run(command(script), capture_output=True, text=True, timeout=120)
    assert done.stdout == ""
    return [json.loads(line) for line in done.stderr.splitlines()]


def test_every_way_out_is_scrubbed_json():
    lines = logged("""
def blow_up():
    raise ValueError(f"{URL} said query-token to {KEY} or {KEY.to_json()}")
async def forgotten():
    blow_up()
async def main():
    asyncio.create_task(forgotten())
    await asyncio.sleep(0)
log.debug("too_fine")
log.info("ours", nested={"urls": [URL]}, key=KEY, raw=bytes(KEY), numbers=list(bytes(KEY)))
logging.getLogger("library").error("GET %s", URL)
warnings.warn(URL)
asyncio.run(main())
thread = threading.Thread(target=blow_up)
thread.start()
thread.join()
blow_up()
""")
    events = [line["event"] for line in lines]
    assert events == ["ours", *["library_log"] * 3, *["uncaught_exception"] * 2]
    assert all("rpc.example" in json.dumps(line) for line in lines)
    assert all("in blow_up" in line["exception"] for line in lines[3:])
    text = json.dumps(lines).replace(" ", "")
    for secret in ("user-name", "pass-word", "path-token", "query-token", "1,2,3,4", "1GMkH3br"):
        assert secret not in text


def test_our_types_are_rendered_plainly():
    [line] = logged("""
from solders.pubkey import Pubkey
from cranker.curta import RunState
from cranker.model.records import Outcome, RunKey
log.info("x", run=RunKey(Pubkey.default(), 4), outcome=Outcome.WON, state=RunState.STARVED,
         ratio=float("nan"), long="x" * 10**6)
""")
    assert (line["run"], line["outcome"], line["state"]) == (["1" * 32, 4], "won", "starved")
    assert line["ratio"] == "nan"
    assert len(line["long"]) < 2100


def test_a_terminal_gets_readable_and_inert_text():
    ours, theirs = pty.openpty()
    script = 'log.info("run_seen", name="a\\x1b]0;title\\x07\\nforged", url=URL)'
    subprocess.run(command(script), stderr=theirs, env=os.environ | {"NO_COLOR": "1"}, check=True)
    os.close(theirs)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    line = shown.decode().removesuffix("\r\n")
    assert line.isprintable()
    assert "run_seen" in line
    assert not line.startswith("{")
    assert "token" not in line


FLOOD = f"""
for _ in range({2 * MAX_QUEUED_LINES}):
    log.info("filler", text="x" * 500)
print("still running", flush=True)
"""


def test_a_pipe_that_nobody_reads_stops_neither_the_work_nor_the_exit():
    with subprocess.Popen(command(FLOOD), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        assert child.wait(timeout=120) == 0
        assert child.stdout.read() == b"still running\n"


def test_dropped_lines_are_counted():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command(FLOOD + "sys.stdin.read()"), **pipes) as child:
        child.stdout.readline()
        kept = 0
        while (line := json.loads(child.stderr.readline()))["event"] == "filler":
            kept += 1
    assert line["event"] == "log_lines_dropped"
    assert kept + line["lines"] == 2 * MAX_QUEUED_LINES


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("Once upon a tíme 🐈", "Once upon a tíme 🐈"),
        ("\x1b[2J\x9b", r"\x1b[2J\x9b"),
        ("one\r\ntwo", r"one\r\ntwo"),
        ("\u202egnp.exe\ud800", r"\u202egnp.exe\ud800"),
    ],
    ids=["plain", "escapes", "lines", "marks"],
)
def test_inert(text, shown):
    assert inert(text) == shown
