import os
import sys
from importlib.metadata import version
from subprocess import PIPE

import pytest
from solders.keypair import Keypair

from cranker.cli import COMMANDS, main
from tests.support.forks import fork


@pytest.fixture
def cranker(monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["cranker", *arguments])
        with pytest.raises(SystemExit) as exited:
            main()
        return exited.value.code or 0, *capsys.readouterr()

    return call


def test_version(cranker):
    assert cranker("--version") == (0, f"cranker {version('cranker')}\n", "")


def test_no_arguments_list_the_commands(cranker):
    code, out, _ = cranker()
    assert code == 0
    assert all(f"\n  {name} " in out for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_and_fits_80_columns(cranker, name):
    code, out, _ = cranker(name, "--help")
    assert code == 0
    assert f"cranker {name}" in out.partition("Example")[2]
    assert max(map(len, out.splitlines())) <= 80
    assert "\b" not in out


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["chek"], "chek"),
        (["runs", "--jsn"], "--json"),
        (["report", "--by", "colour"], "--by"),
        (["demo", "\x1b[2Jnow"], "now"),
        (["demo", "--prompt", "Once"], "need --model"),
        (["demo", "--model", "\x1b[2J.bin"], "is missing"),
        (["demo", "--model", __file__], "no llama2.c checkpoint"),
        (["demo", "--model", __file__, "--prompt", "é" * 513], "1,024 bytes, not 1,026"),
        (["demo", "--model", __file__, "--temperature", "nan"], "--temperature"),
        (["opener", "open", "1" * 32, "--prompt", "x" * 1_025], "1,024 bytes, not 1,025"),
        (["opener", "open", "1" * 32, "--prompt", "\udcff"], "not valid UTF-8"),
        (["opener", "fund", "1" * 32, "0.5"], "not marked as SOL"),
        (["opener", "open", "1" * 32, "--budget", "0.5"], "see cranker opener open --help"),
        (["opener", "opn"], "see cranker opener --help"),
        (["wallet", "withdraw", "7Xq3vBn8", "--all"], "whole address"),
        (["publisher", "publish", __file__], "localnet convert"),
        (["localnet", "convert", __file__, "never-made"], "no llama2.c checkpoint"),
        (["runs", "not an address"], "ADDRESS"),
        (["runs", ""], "ADDRESS"),
    ],
)
def test_bad_input_is_one_inert_line(cranker, arguments, named):
    code, out, err = cranker(*arguments)
    assert (code, out) == (2, "")
    assert named in err
    assert err.removesuffix("\n").isprintable()


def test_a_state_folder_out_of_reach_is_one_line(cranker, tmp_path):
    code, out, err = cranker("report", "--state-dir", str(tmp_path / ("x" * 300)))
    assert (code, out) == (1, "")
    [line] = err.splitlines()
    assert "name too long" in line


@pytest.mark.parametrize("command", ["runs", "check", None])
@pytest.mark.parametrize("secret", [str(Keypair.from_seed(bytes(32))), "https://a.test/tok3n-1234"])
def test_a_secret_given_as_an_argument_is_not_repeated(cranker, command, secret):
    code, out, err = cranker(*filter(None, [command, secret]))
    assert code == 2
    assert secret[-10:] not in out + err


@pytest.mark.parametrize("arguments", [["--help"], ["check"], ["demo"]])
async def test_a_closed_pipe_is_quiet(arguments, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    environment = {k: v for k, v in os.environ.items() if not k.startswith("CRANKER_")}
    with os.fdopen(writer) as pipe:
        streams = {"stdout": pipe.fileno(), "stderr": PIPE}
        process = await fork("cranker", *arguments, env=environment, cwd=tmp_path, **streams)
    assert await process.stderr.read() == b""
    await process.wait()
