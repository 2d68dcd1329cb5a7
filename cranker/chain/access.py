"""How a provider is reached: its URL, the header with its key, and the proxy on the way."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from cranker.chain.secrets import hide, hide_url


@dataclass(frozen=True, slots=True, repr=False)
class Access:
    """Making one hides its secrets from all output."""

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
