"""Which settings a running daemon can take anew, and what differs between two sets of them."""

from collections.abc import Callable, Collection
from operator import gt, lt
from typing import Any

from pydantic import SecretStr

from cranker.settings import values
from cranker.settings.model import ALL_VARIABLES, PROXIES, VARIABLES, Settings, parser_of
from cranker.settings.readings import reading

_RELOADABLE = frozenset(
    {
        *("max_loss", "max_loss_per_hour", "sponsor_budget_per_hour"),
        *("min_profit", "max_price", "call_cost", "call_budget_per_hour", "fuses"),
        *("allow_models", "allow_openers", "deny_models", "deny_openers", "shard"),
        *("sponsor_models", "sponsor_openers", "settle_models", "settle_openers", "settle_grace"),
        *("rpc_url", "ws_url", "rpc_header", "rpc_rate", "send_rate", "scan_interval", "direct"),
        *("bundle_url", "bundle_key", "bundle_rate", "log_level", "notify", "heartbeat_url"),
    }
)
RESTART_ONLY = frozenset(name for name, field in VARIABLES.items() if field not in _RELOADABLE)

_SECRET = "not shown"
_SHOWS_NOTHING = (values.http_urls, values.ws_urls, values.headers, values.notify_urls)


def _is_set(value: object, _default: object) -> bool:
    return value is not None


def _differs(value: object, default: object) -> bool:
    return value != default


# Whether a value in force restrains the daemon more than the default would.
_STRICTER: dict[str, Callable[[Any, Any], bool]] = {
    **dict.fromkeys(("max_loss", "max_loss_per_hour", "call_budget_per_hour", "bundle_rate"), lt),
    **dict.fromkeys(("min_profit", "call_cost", "settle_grace"), gt),
    **dict.fromkeys(("max_price", "rpc_rate", "send_rate", "scan_interval"), _is_set),
    **dict.fromkeys(("allow_models", "allow_openers", "deny_models", "deny_openers"), _differs),
    **dict.fromkeys(("shard", "dry_run", "notify", "heartbeat_url", *PROXIES), _differs),
    **dict.fromkeys(("direct", "fuses"), lt),
}


def guarded(old: Settings, new: Settings, given: Collection[str]) -> tuple[Settings, list[str]]:
    """The new settings with the old restraints whose variables are absent, and those variables."""
    absent = {name: field for name, field in ALL_VARIABLES.items() if name not in given}
    kept = {
        name: field
        for name, field in absent.items()
        if field in _STRICTER and _STRICTER[field](getattr(old, field), getattr(new, field))
    }
    if "NO_PROXY" in absent and old.no_proxy and any(field in PROXIES for field in kept.values()):
        kept["NO_PROXY"] = "no_proxy"
    merged = new.model_copy(update={field: getattr(old, field) for field in kept.values()})
    return merged.behind_its_proxy(), list(kept)


def changes(old: Settings, new: Settings) -> dict[str, str]:
    """For each variable that differs, its old and new values."""
    found = {}
    for name, field in ALL_VARIABLES.items():
        if getattr(old, field) != getattr(new, field):
            was, now = in_words(old, name), in_words(new, name)
            found[name] = f"changed ({_SECRET})" if _SECRET in (was, now) else f"{was} -> {now}"
    return found


def in_words(settings: Settings, name: str) -> str:
    value = getattr(settings, ALL_VARIABLES[name])
    if value in (None, (), frozenset(), "", SecretStr("")):
        return "none"
    if isinstance(value, frozenset):
        return ",".join(sorted(map(str, value)))
    if name not in VARIABLES or (parse := parser_of(name)) in _SHOWS_NOTHING:
        return _SECRET
    return reading(parse, value) or _SECRET


def of_node(settings: Settings) -> tuple[object, ...]:
    return settings.rpc_access, settings.rpc_rate, settings.send_rate


def of_bundles(settings: Settings) -> tuple[object, ...]:
    url = settings.bundle_url
    proxy = settings.proxy_for(url.get_secret_value()) if url else None
    return url, proxy, settings.bundle_key, settings.bundle_rate
