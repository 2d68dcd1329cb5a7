import pytest
from solders.pubkey import Pubkey

from cranker.settings import reloading, settings_from
from tests.settings.test_docs import REQUIRED

ADDRESS, OTHER = (str(Pubkey(bytes([n]) * 32)) for n in (1, 2))


def reloaded(old, new, reset=()):
    variables = REQUIRED | new
    given = {name for name, text in variables.items() if text} | set(reset)
    return reloading.guarded(settings_from(REQUIRED | old), settings_from(variables), given)


@pytest.mark.parametrize("absent", [None, ""])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("CRANKER_MAX_LOSS", "0.02 SOL"),
        ("CRANKER_MAX_LOSS_PER_HOUR", "0"),
        ("CRANKER_MAX_PRICE", "0"),
        ("CRANKER_MIN_PROFIT", "5000"),
        ("CRANKER_CALL_COST", "500"),
        ("CRANKER_CALL_BUDGET_PER_HOUR", "2000"),
        ("CRANKER_ALLOW_MODELS", ADDRESS),
        ("CRANKER_ALLOW_OPENERS", ADDRESS),
        ("CRANKER_DENY_MODELS", ADDRESS),
        ("CRANKER_DENY_OPENERS", ADDRESS),
        ("CRANKER_SHARD", "0/2"),
        ("CRANKER_SETTLE_GRACE", "1h"),
        ("CRANKER_RPC_RATE", "5"),
        ("CRANKER_SEND_RATE", "5"),
        ("CRANKER_BUNDLE_RATE", "0.5"),
        ("CRANKER_SCAN_INTERVAL", "1h"),
        ("CRANKER_DIRECT", "off"),
        ("CRANKER_FUSES", "off"),
        ("CRANKER_DRY_RUN", "on"),
    ],
)
def test_a_restraint_outlasts_its_variable_until_it_is_reset(name, text, absent):
    new = {} if absent is None else {name: absent}
    assert reloaded({name: text}, new) == (settings_from(REQUIRED | {name: text}), [name])
    assert reloaded({name: text}, new, [name]) == (settings_from(REQUIRED), [])


@pytest.mark.parametrize(
    "old",
    [
        {"CRANKER_MAX_LOSS": "1 SOL", "CRANKER_MIN_PROFIT": "0", "CRANKER_LOG_LEVEL": "debug"},
        {"CRANKER_SPONSOR_MODELS": ADDRESS, "CRANKER_SPONSOR_BUDGET_PER_HOUR": "5"},
        {"CRANKER_SETTLE_MODELS": ADDRESS, "CRANKER_BUNDLE_URL": "http://b"},
        {"CRANKER_RPC_HEADER": "x-token: for the old provider alone"},
    ],
)
def test_what_spends_or_reveals_more_than_its_default_goes_with_its_variable(old):
    assert reloaded(old, {}) == (settings_from(REQUIRED), [])


@pytest.mark.parametrize("name", ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"])
def test_a_proxy_is_kept_with_its_exceptions_and_keeps_the_direct_route_off(name):
    old = {name: "http://p:1", "NO_PROXY": "a"}
    assert reloaded(old, {})[0] == settings_from(REQUIRED | old)
    assert not reloaded(old, {}, ["CRANKER_DIRECT"])[0].direct
    assert reloaded(old, {"CRANKER_DIRECT": "on"})[0].direct


def test_changes_show_both_values_but_no_secret():
    old = {"CRANKER_MAX_LOSS": "0.02 SOL", "CRANKER_DENY_MODELS": ADDRESS}
    new = {"CRANKER_MAX_PRICE": "7", "CRANKER_DENY_MODELS": OTHER}
    new |= {"CRANKER_RPC_URL": "http://a/secret", "HTTPS_PROXY": "http://me:secret@p:1"}
    assert reloading.changes(settings_from(REQUIRED | old), settings_from(REQUIRED | new)) == {
        "CRANKER_RPC_URL": "changed (not shown)",
        "CRANKER_DIRECT": "on -> off",
        "CRANKER_MAX_LOSS": "20,000,000 lamports (0.02 SOL) -> 50,000,000 lamports (0.05 SOL)",
        "CRANKER_MAX_PRICE": "none -> 7 micro-lamports a compute unit",
        "CRANKER_DENY_MODELS": f"{ADDRESS} -> {OTHER}",
        "HTTPS_PROXY": "changed (not shown)",
    }


@pytest.mark.parametrize(
    ("variables", "direct"),
    [
        ({}, True),
        ({"HTTPS_PROXY": ""}, True),
        ({"HTTPS_PROXY": "p:1", "NO_PROXY": "*"}, True),
        ({"HTTPS_PROXY": "p:1", "CRANKER_DIRECT": "on"}, True),
        ({"HTTPS_PROXY": "p:1"}, False),
        ({"HTTPS_PROXY": "p:1", "CRANKER_DIRECT": ""}, False),
        ({"HTTPS_PROXY": "", "https_proxy": "p:1"}, False),
        ({"http_proxy": "p:1", "NO_PROXY": "a"}, False),
        ({"all_proxy": "socks5://p:1", "no_proxy": "a"}, False),
        ({"SOCKS_PROXY": "socks5://p:1"}, False),
        ({"wss_proxy": "p:1"}, False),
    ],
)
def test_a_proxy_turns_the_direct_route_off_unless_it_is_asked_for(variables, direct):
    assert settings_from(REQUIRED | variables).direct is direct


def test_all_proxy_serves_where_no_other_is_set_but_not_for_this_machine():
    settings = settings_from(REQUIRED | {"ALL_PROXY": "all:1", "HTTP_PROXY": "plain:1"})
    urls = "https://a", "http://a", "https://localhost", "wss://127.0.0.1:1"
    assert [*map(settings.proxy_for, urls)] == ["http://all:1", "http://plain:1", None, None]
