import re
import subprocess
import sys
from pathlib import Path

import pytest

from cranker import curta
from cranker.curta import client as client_module
from tests.support.publishing import model_files

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "library.md").read_text()
DECODING, TELLING, PUBLISHING = EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_the_example_prints_what_the_page_says(capsys):
    exec(DECODING, {})
    assert [capsys.readouterr().out] == re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.real_clock
async def test_the_clients_examples_work(localnet, client, tmp_path, capsys):
    examples, files, wallet = {}, model_files(), await localnet.new_wallet()
    exec(TELLING + PUBLISHING, examples)
    for number, section in enumerate(files["sections"]):
        (tmp_path / f"{number}.section").write_bytes(section)
    (tmp_path / "hash.txt").write_text(files["weights_hash"].hex() + "\n")
    where = localnet.rpc_url, localnet.program_id

    model = await examples["publish"](*where, wallet, files["config"], tmp_path)
    assert (await client.get_model(model)).sealed
    assert capsys.readouterr().out.endswith("sealing 13192 of 13192\n")

    await localnet.add_rival("pipelining")
    text = await examples["tell"](*where, await localnet.publish_model("quick"), wallet)
    assert len(text.split()) >= 3
    assert await client.list_runs() == {}


def test_the_examples_pass_the_type_checker(tmp_path):
    (tmp_path / "examples.py").write_text("\n".join(EXAMPLES))
    command = [sys.executable, "-m", "mypy", "--strict", tmp_path / "examples.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_page_names_every_function():
    names = [name for name in curta.__all__ if name.islower()] + client_module.__all__
    names += [name for name in dir(client_module.Client) if not name.startswith("_")]
    assert [name for name in names if f"`{name}" not in PAGE] == []
