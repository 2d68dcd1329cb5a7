"""The manual's commands for restoring a backup, as they are printed."""

import os
import re
import subprocess
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/books.md").read_text()
BLOCKS = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
NAMING, RESTORING, GOING_BACK = (block for block in BLOCKS if re.search("state[=:]", block))
IN_USE = {"ledger.sqlite3": "new", "ledger.sqlite3-wal": "log"}


@pytest.fixture
def state(tmp_path):
    folder = tmp_path / ".local/state/cranker"
    folder.mkdir(parents=True)
    for name, text in IN_USE.items():
        (folder / name).write_text(text)
    return folder


def shell(home, *commands):
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}
    return subprocess.run(["sh", "-c", "".join(commands)], cwd=home, env=environment).returncode


def ledger_files(folder):
    return {file.name: file.read_text() for file in folder.glob("ledger.sqlite3*")}


def test_a_restore_needs_no_variable_and_keeps_what_it_replaces(tmp_path, state):
    (tmp_path / "books.sqlite3").write_text("backup")
    assert shell(tmp_path, NAMING, RESTORING) == 0
    assert ledger_files(state) == {"ledger.sqlite3": "backup"}
    assert ledger_files(next(state.glob("replaced.*"))) == IN_USE


@pytest.mark.parametrize("before", ["", NAMING], ids=["nothing named", "no backup"])
def test_a_restore_that_cannot_work_changes_nothing(tmp_path, state, before):
    assert shell(tmp_path, before, RESTORING) != 0
    assert sorted(file.name for file in state.iterdir()) == list(IN_USE)


def test_going_back_takes_the_newest_copy(tmp_path, state):
    for at, name in enumerate(["ledger.format-1.sqlite3", "ledger.format-1.2.sqlite3"]):
        (state / name).write_text(name)
        os.utime(state / name, (at, at))
    assert shell(tmp_path, NAMING, GOING_BACK, RESTORING) == 0
    assert ledger_files(state) == {"ledger.sqlite3": "ledger.format-1.2.sqlite3"}
