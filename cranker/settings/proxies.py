"""Which proxy, if any, HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY give for a URL."""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib import request
from urllib.parse import urlsplit

_THIS_MACHINE = "localhost,127.0.0.0/8,::1"


def proxy_for(
    url: str, *, https_proxy: str, http_proxy: str, all_proxy: str, no_proxy: str
) -> str | None:
    parts = urlsplit(url)
    proxy = https_proxy if parts.scheme in ("https", "wss") else http_proxy
    if not proxy:
        proxy, no_proxy = all_proxy, f"{no_proxy},{_THIS_MACHINE}"
    if not proxy or _is_exempt(parts.hostname or "", parts.port, no_proxy):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_exempt(host: str, port: int | None, no_proxy: str) -> bool:
    for entry in no_proxy.split(","):
        with suppress(ValueError):  # clusters list ranges of addresses, which urllib does not know
            if ip_address(host) in ip_network(entry.strip(), strict=False):
                return True
    place = f"{host}:{port}" if port else host
    return bool(request.proxy_bypass_environment(place, {"no": no_proxy}))  # type: ignore[attr-defined]
