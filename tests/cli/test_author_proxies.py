"""Openers' and publishers' commands go round a proxy exactly where the daemon does."""

import socket

import pytest

from tests.support.commands import succeeded


@pytest.mark.parametrize(
    ("name", "scheme", "no_proxy"),
    [("ALL_PROXY", "socks5", ""), ("ALL_PROXY", "http", ""), ("HTTP_PROXY", "http", "127.0.0.0/8")],
)
@pytest.mark.real_clock
async def test_an_exempt_endpoint_is_reached_directly(operator, name, scheme, no_proxy):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        proxy = f"{scheme}://127.0.0.1:{deaf.getsockname()[1]}"
        operator.extra_environment |= {name: proxy, "NO_PROXY": no_proxy}
        await succeeded(operator, "publisher", "list")
