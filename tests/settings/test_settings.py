import json
import os
from pathlib import Path

import pytest
import typer
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.chain.keys import secrets
from cranker.cli.exits import settings_or_exit, wallets_or_exit
from cranker.model.policy import Policy, Selection, Shard
from cranker.settings import (
    SettingsError,
    load_state_dir,
    review_environment,
    review_variables,
    settings_from,
)
from cranker.settings.env_file import read_env_file
from cranker.settings.model import VARIABLES

ONE, TWO = Pubkey(bytes([1]) * 32), Pubkey(bytes([2]) * 32)
REQUIRED = {
    "CRANKER_RPC_URL": "https://a.example/?api-key=rpc-secret-1",
    "CRANKER_PROGRAM_ID": str(ONE),
    "CRANKER_KEYPAIR": "id.json",
}
ENV_TEXT = "".join(f"{name}={value}\n" for name, value in REQUIRED.items())


def configured(**more):
    return settings_from(REQUIRED | {f"CRANKER_{name.upper()}": v for name, v in more.items()})


@pytest.fixture(autouse=True)
def secrets_are_forgotten(monkeypatch):
    """Any text given as a key, such as "http://", would stay hidden in every later test."""
    monkeypatch.setattr(secrets, "_known", secrets._known)


@pytest.fixture
def env_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith("CRANKER_") or name in ("STATE_DIRECTORY", "XDG_STATE_HOME"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", "/home/op")
    return tmp_path / ".env"


def test_three_variables_give_the_default_policy():
    settings = configured()
    assert settings.policy() == Policy()
    assert settings.ws_urls == ("wss://a.example/?api-key=rpc-secret-1",)
    assert (settings.metrics_host, settings.metrics_port) == ("127.0.0.1", 9464)
    assert "rpc-secret-1" not in repr(settings)


def test_each_preference_reaches_the_policy():
    keys = [Pubkey(bytes([n]) * 32) for n in range(8)]
    kinds = ("allow", "deny", "sponsor", "settle")
    names = [f"{kind}_{by}" for kind in kinds for by in ("models", "openers")]
    policy = configured(
        **dict(zip(names, keys, strict=True)),
        min_profit=1,
        max_loss_per_hour=2,
        max_loss=3,
        max_price=4,
        sponsor_budget_per_hour=5,
        settle_grace=6,
        dry_run=True,
        shard="1/2",
        bundle_url="https://jito.example",
        bundle_rate=5,
    ).policy()
    allow, deny, sponsor, settle = (Selection({keys[n]}, {keys[n + 1]}) for n in (0, 2, 4, 6))
    interval_s = pytest.approx(0.2083, abs=0.001)
    assert policy == Policy(
        1, 2, 3, 4, True, Shard(1, 2), allow, deny, sponsor, 5, settle, 6, interval_s
    )


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("max_loss", "150_000", 150_000),
        ("max_loss", "150000 lamports", 150_000),
        ("max_loss", "0.29 SOL", 290_000_000),
        ("max_loss", ".000000001sol", 1),
        ("max_loss", "0", 0),
        ("max_loss", '"0.01 SOL"  # from an env file', 10_000_000),
        ("max_loss", "7 # lamports\r", 7),
        ("cache_size", "1.5 GiB", 3 * 2**29),
        ("cache_size", "500M", 500_000_000),
        ("settle_grace", "5m", 300),
        ("send_rate", "2.5/s", 2.5),
        ("rehearsal", "Off", False),
        ("log_level", "WARN", "warning"),
        ("metrics_addr", "[::1]:0", ("::1", 0)),
        ("metrics_addr", ":80", ("0.0.0.0", 80)),
        ("deny_models", f"{ONE}, {TWO},", {ONE, TWO}),
    ],
)
def test_a_value_is_understood(name, text, expected):
    assert getattr(configured(**{name: text}), name) == expected


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("max_loss", "0.01", "not marked as SOL"),
        ("max_loss", "1.000", "not marked as SOL"),
        ("max_loss", "1,000", "two ways"),
        ("max_loss", "0,5 SOL", "two ways"),
        ("max_loss", "1e6", "not a plain number"),
        ("max_loss", "inf", "not a plain number"),
        ("max_loss", "-1", "negative"),
        ("max_loss", "5 USD", "unknown unit"),
        ("max_loss", "0.0000000001 SOL", "whole number"),
        ("max_loss", "9" * 30, "too large"),
        ("max_price", "1 SOL", "unknown unit"),
        ("cache_size", "512", "no unit"),
        ("scan_interval", "0", "shorter"),
        ("send_rate", "0", "below"),
        ("dry_run", "ture", "neither on nor off"),
        ("shard", "2/2", "not below the count"),
        ("metrics_addr", "9464", "host:port"),
        ("metrics_addr", "localhost:70000", "65535"),
        ("deny_models", f"{ONE},oops", "number 2"),
        ("allow_models", ",", "list of nothing"),
        ("rpc_url", "rpc.example/key", "does not start with http"),
        ("rpc_url", "https://a.example,wss://b.example", "number 2"),
        ("rpc_url", "https://a.example:port", "bad host or port"),
        ("rpc_url", "https://a.example/<KEY>", "placeholder"),
        ("rpc_url", "https://a.example,https://a.example", "twice"),
        ("ws_url", "ws://a.example,ws://b.example", "more URLs than"),
        ("rpc_header", "just-the-key", "Name: value"),
        ("rpc_header", "a: b,c: d", "more entries than"),
        ("program_id", "", "not set"),
    ],
)
def test_a_bad_value_is_refused_with_its_name_and_the_cure(name, text, cause):
    with pytest.raises(SettingsError, match=f"^CRANKER_{name.upper()} .*{cause}.*; give .+$"):
        configured(**{name: text})


@pytest.mark.parametrize(
    ("name", "text", "reading"),
    [
        ("MAX_LOSS", "1", "1 lamport (0.000000001 SOL)"),
        ("MAX_LOSS", "10 SOL", "10,000,000,000 lamports (10 SOL)"),
        ("MIN_PROFIT", "0", "0 lamports (0 SOL)"),
        ("MAX_LOSS", "9" * 18, "999,999,999,999,999,999 lamports (999,999,999.999999999 SOL)"),
        ("MAX_PRICE", "5000", "5,000 micro-lamports a compute unit"),
        ("CACHE_SIZE", "512Mi", "536,870,912 bytes"),
        ("SETTLE_GRACE", "5m", "300 seconds"),
        ("SCAN_INTERVAL", "0.5", "0.5 seconds"),
        ("SEND_RATE", "2.5/s", "2.5 a second"),
        ("DRY_RUN", "0", "off"),
        ("LOG_LEVEL", "WARN", "warning"),
        ("SHARD", "1/2", "shard 1 of 2, counted from 0"),
        ("METRICS_ADDR", ":80", "port 80 on 0.0.0.0"),
        ("DENY_MODELS", f"{ONE},{TWO},{ONE}", "2 addresses"),
        ("RPC_URL", "https://a.example/?api-key=rpc-secret-1", "1 URL"),
        ("WS_URL", "wss://a.example/?api-key=rpc-secret-1", "1 URL"),
        ("BUNDLE_URL", "https://a.example/?uuid=engine-secret-1", ""),
        ("BUNDLE_KEY", "918273645", ""),
        ("KEYPAIR", "what-may-be-a-key", ""),
        ("PROGRAM_ID", str(ONE), ""),
    ],
)
def test_a_value_is_said_back_unless_it_may_be_a_secret(name, text, reading):
    [verdict] = [v for v in review_variables({f"CRANKER_{name}": text}).verdicts if v.given]
    assert (verdict.problem, verdict.reading) == ("", reading)
    assert reading or text not in repr(verdict)


def test_sponsoring_needs_a_budget():
    with pytest.raises(SettingsError, match="CRANKER_SPONSOR_BUDGET_PER_HOUR is not set"):
        configured(sponsor_openers=ONE)


def test_websocket_urls_that_are_not_given_are_derived():
    settings = configured(rpc_url="http://a:1, http://b:1", ws_url="ws://c")
    assert settings.ws_urls == ("ws://c", "ws://b:2")


def test_a_header_goes_only_to_its_own_endpoint():
    settings = configured(
        rpc_url="http://a,http://b,http://c", rpc_header=", Authorization: Bearer k3y-of-b"
    )
    expected = [{}, {"Authorization": "Bearer k3y-of-b"}, {}]
    assert [each.headers for each in settings.rpc_access] == expected
    assert [each.headers for each in settings.ws_access] == expected
    assert "k3y-of-b" not in repr(settings) + repr(settings.rpc_access)
    assert secrets.scrub("bad key k3y-of-b") == "bad key [hidden]"


@pytest.mark.parametrize(
    ("url", "variables", "proxy"),
    [
        ("https://a.example", {"HTTPS_PROXY": "http://p:1"}, "http://p:1"),
        ("https://a.example", {"https_proxy": "p:1", "NO_PROXY": "b.example"}, "http://p:1"),
        ("http://a.example", {"HTTP_PROXY": "http://p:1"}, "http://p:1"),
        ("http://a.example", {"HTTPS_PROXY": "socks5://p:1"}, None),
        ("https://a.example", {"HTTPS_PROXY": "p:1", "no_proxy": "b, .example"}, None),
        ("https://a.example", {"HTTPS_PROXY": "p:1", "NO_PROXY": "*"}, None),
        ("http://10.1.2.3:8899", {"HTTP_PROXY": "p:1", "NO_PROXY": "10.0.0.0/8"}, None),
    ],
)
def test_the_usual_variables_choose_the_proxy(url, variables, proxy):
    settings = settings_from(REQUIRED | {"CRANKER_RPC_URL": url} | variables)
    reached = (*settings.rpc_access, *settings.ws_access)
    assert [each.proxy for each in reached] == [proxy] * 2


@pytest.mark.parametrize("proxy", ["socks5://p:1", "http://[p"])
def test_a_proxy_that_cannot_be_used_is_refused(proxy):
    with pytest.raises(SettingsError, match=r"^HTTPS_PROXY .*NO_PROXY$"):
        settings_from(REQUIRED | {"HTTPS_PROXY": proxy})


def test_references_that_double_without_end_are_refused(env_file):
    env_file.write_text(ENV_TEXT + "A=x\n" + "A=${A}${A}\n" * 99)
    with pytest.raises(SettingsError, match="A grows past"):
        review_environment().settings_or_raise()


@pytest.mark.parametrize("name", VARIABLES)
def test_a_pasted_key_is_never_repeated(name):
    key = Keypair()
    for pasted in (str(key), json.dumps(list(bytes(key)))):
        with pytest.raises(SettingsError) as caught:
            settings_from(REQUIRED | {name: pasted}).wallets()
        assert pasted[:12] not in str(caught.value)


@hypothesis_settings(max_examples=40)
@given(st.text() | st.text("0123456789._/:[]~ sol") | st.text().map("http://{}".format))
def test_any_text_gets_a_verdict_of_one_line(text):
    verdicts = review_variables(dict.fromkeys(VARIABLES, text)).verdicts
    assert [verdict.name for verdict in verdicts] == list(VARIABLES)
    assert all(verdict.problem.isprintable() for verdict in verdicts)


def test_every_bad_setting_gets_its_own_verdict():
    review = review_variables({"CRANKER_KEYPAIR": "k", "CRANKER_MAX_LOSS": "lots"})
    fatal = [verdict.name for verdict in review.verdicts if verdict.fatal]
    assert fatal == ["CRANKER_RPC_URL", "CRANKER_PROGRAM_ID", "CRANKER_MAX_LOSS"]
    assert review.settings is None


@pytest.mark.parametrize(
    ("typed", "real"),
    [
        ("CRANKER_MAX_LOS", "MAX_LOSS"),
        ("CRANKER_MAX_LOSS_LAMPORTS", "MAX_LOSS"),
        ("CRANKER_MAX_LOSS_HOUR", "MAX_LOSS_PER_HOUR"),
        ("CRANKER_DRYRUN", "DRY_RUN"),
        ("CRANKER-DRY-RUN", "DRY_RUN"),
        ("CRANKER.MAX.LOSS", "MAX_LOSS"),
        ("CRANKR_DRY_RUN", "DRY_RUN"),
        ("CRANKER_METRICS_PORT", "METRICS_ADDR"),
    ],
)
def test_a_misspelt_variable_stops_the_start(typed, real):
    with pytest.raises(SettingsError, match=rf"{typed} is not .* did you mean CRANKER_{real}\?"):
        settings_from(REQUIRED | {typed: "1"})


def test_hyphens_in_the_env_file_cannot_hide_a_dry_run(env_file):
    env_file.write_text(f"{ENV_TEXT}other-tool.level=1\nCRANKER-DRY-RUN=1\n")
    with pytest.raises(SettingsError, match=r"CRANKER-DRY-RUN is not .* mean CRANKER_DRY_RUN\?"):
        review_environment().settings_or_raise()


def test_what_is_only_doubtful_is_warned_of_and_kubernetes_is_ignored():
    review = review_variables(
        REQUIRED
        | {
            "CRANKER_COLOUR": "blue",
            "CRANKER_MAX_LOSS": "",
            "CRANKER_SERVICE_HOST": "10.0.0.1",
            "CRANKER_SERVICE_PORT_METRICS": "9464",
            "CRANKER_METRICS_PORT": "tcp://10.0.0.1:9464",
            "CRANKER_PORT_9464_TCP_ADDR": "10.0.0.1",
        }
    )
    assert [v.name for v in review.verdicts if v.problem] == ["CRANKER_COLOUR", "CRANKER_MAX_LOSS"]
    assert review.settings.policy() == Policy()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_an_env_file_as_people_write_it(env_file, encoding):
    lines = [
        "export CRANKER_MAX_LOSS=“0.02 SOL” # café money",
        "TOKEN=abc123",
        "a line for some other tool",
        'CRANKER_RPC_URL = "https://a.example/?key=${TOKEN}"',
        f"  CRANKER_PROGRAM_ID={ONE}  ",
        "CRANKER_KEYPAIR=~/id.json",
        "CRANKER_BUNDLE_URL= # none yet",
        "cranker_dry_run=yes",
    ]
    env_file.write_bytes("\r\n".join(lines).encode(encoding))
    settings = review_environment().settings_or_raise()
    assert (settings.max_loss, settings.dry_run, settings.bundle_url) == (20_000_000, True, None)
    assert settings.rpc_urls == ("https://a.example/?key=abc123",)
    assert settings.keypair == Path("/home/op/id.json")


@pytest.mark.parametrize(
    "line",
    [
        "CRANKER_MAX_LOSS 5",
        "CRANKER_MAX_LOSS: 5",
        "CRANKER_MAX_LOSS:5",
        "CRANKER_MAX_LOSS",
        'CRANKER_MAX_LOSS="5',
        'OTHER="x\nCRANKER_MAX_LOSS=5\nMORE=y"',
        "CRANKER_MAX_LOSS=${NOT_SET_ANYWHERE}",
    ],
)
def test_a_broken_line_cannot_hide_a_limit(env_file, line):
    env_file.write_text(f"{ENV_TEXT}\n{line}\n")
    with pytest.raises(SettingsError, match=r"\.env, line 5: .*CRANKER_MAX_LOSS"):
        review_environment().settings_or_raise()


@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf", b"\xff\xfe"])
def test_an_empty_env_file_is_no_fault(env_file, content):
    env_file.write_bytes(content)
    assert read_env_file(env_file) == ({}, [])


def test_a_windows_code_page_is_refused_only_where_it_spoils_a_setting(env_file):
    env_file.write_bytes(f"{ENV_TEXT}CRANKER_MAX_LOSS=7 # café\nWHO=René\n".encode("cp1252"))
    assert review_environment().settings_or_raise().max_loss == 7
    for line in ("CRANKER_STATE_DIR=/home/René", "CRANKER_STATE_DIR=/home/${WHO}"):
        env_file.write_bytes(f"WHO=René\n{line}\n".encode("cp1252"))
        with pytest.raises(SettingsError, match=r"line 2: CRANKER_STATE_DIR holds .* as UTF-8"):
            load_state_dir()


@pytest.mark.parametrize(("first", "then"), [("utf-8", "utf-16"), ("utf-16", "utf-8")])
@pytest.mark.parametrize(
    "line", ["CRANKER_MAX_LOSS=7\n", "CRANKER_MAX_LOSS=70\n", "ALL_PROXY=h:1\n"]
)
def test_a_line_appended_in_another_encoding_is_not_passed_over(env_file, first, then, line):
    env_file.write_bytes(ENV_TEXT.encode(first) + line.encode(then))
    assert review_environment().settings is None


def test_a_quoted_value_may_span_lines(env_file):
    env_file.write_text(f'{ENV_TEXT}CRANKER_DENY_MODELS="{ONE},\n{TWO}"\nCRANKER_MAX_LOSS=7\n')
    settings = review_environment().settings_or_raise()
    assert (settings.deny_models, settings.max_loss) == ({ONE, TWO}, 7)


def test_a_broken_link_cannot_hide_a_limit(env_file, monkeypatch):
    for name, value in REQUIRED.items():
        monkeypatch.setenv(name, value)
    env_file.symlink_to("moved.env")
    with pytest.raises(SettingsError, match=r"\.env cannot be read \(no such file"):
        review_environment().settings_or_raise()


def test_an_env_file_out_of_reach_is_one_fault(tmp_path):
    # A name that is too long stands for a folder that may not be entered, which root always may.
    variables, [fault] = read_env_file(tmp_path / ("x" * 300) / ".env")
    assert variables == {}
    assert ".env cannot be looked for" in fault


def test_the_environment_wins_unless_it_is_empty(env_file, monkeypatch):
    env_file.write_text(f"{ENV_TEXT}CRANKER_MAX_LOSS=1\nCRANKER_MIN_PROFIT=1\n")
    monkeypatch.setenv("CRANKER_MAX_LOSS", "2")
    monkeypatch.setenv("CRANKER_MIN_PROFIT", "")
    settings = review_environment().settings
    assert (settings.max_loss, settings.min_profit) == (2, 1)
    assert configured().policy() == Policy()


def test_the_state_folder_needs_no_other_setting(env_file, monkeypatch):
    assert load_state_dir() == Path("/home/op/.local/state/cranker")
    monkeypatch.setenv("XDG_STATE_HOME", "/xdg")
    assert load_state_dir() == Path("/xdg/cranker")
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/cranker:/var/lib/more")
    assert load_state_dir() == Path("/var/lib/cranker")
    env_file.write_text("CRANKER_STATE_DIR=~/books\nCRANKER_MAX_LOSS=lots\n")
    assert load_state_dir() == Path("/home/op/books")
    env_file.write_text("CRANKER_STATEDIR=~/books\n")
    with pytest.raises(SettingsError, match="did you mean CRANKER_STATE_DIR"):
        load_state_dir()


@pytest.mark.parametrize(
    ("load", "name"),
    [(settings_or_exit, "RPC_URL"), (lambda: wallets_or_exit(configured()), "KEYPAIR")],
)
def test_a_command_exits_with_2_and_one_line(env_file, capsys, load, name):
    with pytest.raises(typer.Exit) as caught:
        load()
    assert caught.value.exit_code == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert err.startswith(f"cranker: CRANKER_{name}")
