"""How a provider is reached: its URL, the header with its key, and the proxy on the way."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from cranker.chain.keys.secrets import hide, hide_url


@dataclass(frozen=True, slots=True, repr=False)
class Access:
    """A provider's connection details. Creating one registers its secrets for redaction."""

    url: str
    headers: Mapping[str, str] = field(default_factory=dict)
    proxy: str | None = None

    def __post_init__(self) -> None:
        hide_url(self.url)
        with suppress(ValueError):  # the settings report a proxy that is no URL
            hide_url(self.proxy or "")
        for value in self.headers.values():
            hide(value, value.rpartition(" ")[2])  # the key may be quoted without its "Bearer"


def as_access(target: Access | str) -> Access:
    return Access(target) if isinstance(target, str) else target


def websocket_url(rpc_url: str) -> str:
    """As Solana's command line derives it: the matching scheme, and a stated port plus one."""
    parts = urlsplit(rpc_url)
    scheme, default_port = ("wss", 443) if parts.scheme == "https" else ("ws", 80)
    netloc = parts.netloc
    if parts.port is not None:
        netloc = netloc.rpartition(":")[0]
        if parts.port != default_port:
            netloc += f":{min(parts.port + 1, 65535)}"
    return parts._replace(scheme=scheme, netloc=netloc, fragment="").geturl()
