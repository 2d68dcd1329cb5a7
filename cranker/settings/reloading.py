"""Which settings a running daemon can take anew, and what differs between two sets of them."""

from cranker.settings.model import VARIABLES, Settings

_NAMES = {field: name for name, field in VARIABLES.items()}
_RELOADABLE = frozenset(
    {
        *("max_loss", "max_loss_per_hour", "sponsor_budget_per_hour"),
        *("min_profit", "max_price", "call_cost", "fuses"),
        *("allow_models", "allow_openers", "deny_models", "deny_openers", "shard"),
        *("sponsor_models", "sponsor_openers", "settle_models", "settle_openers", "settle_grace"),
        *("rpc_url", "ws_url", "rpc_header", "rpc_rate", "send_rate", "scan_interval", "direct"),
        *("bundle_url", "bundle_key", "bundle_rate", "https_proxy", "http_proxy", "no_proxy"),
        "log_level",
    }
)
RESTART_ONLY = frozenset(name for name, field in VARIABLES.items() if field not in _RELOADABLE)


def changed(old: Settings, new: Settings) -> list[str]:
    """The names of the variables that differ."""
    return [
        _NAMES.get(field, field.upper())
        for field in Settings.model_fields
        if getattr(old, field) != getattr(new, field)
    ]


def of_node(settings: Settings) -> tuple[object, ...]:
    return settings.rpc_access, settings.rpc_rate, settings.send_rate


def of_bundles(settings: Settings) -> tuple[object, ...]:
    url = settings.bundle_url
    proxy = settings.proxy_for(url.get_secret_value()) if url else None
    return url, proxy, settings.bundle_key, settings.bundle_rate
