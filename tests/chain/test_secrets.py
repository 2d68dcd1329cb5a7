import pytest
from solders.keypair import Keypair

from cranker.chain.keys.secrets import endpoint_labels, hide_keypair, hide_url, scrub


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("GET https://me:p@ss@rpc.example:8/a?b=c now", "GET https://rpc.example:8/[hidden] now"),
        ("WSS://rpc.example?k", "WSS://rpc.example/[hidden]"),
        ("on http://127.0.0.1:9464/", "on http://127.0.0.1:9464/"),
        (f"key {list(range(64))}!", "key [hidden]!"),
        ("sections [1, 2]", "sections [1, 2]"),
    ],
)
def test_what_is_scrubbed_without_being_known(text, expected):
    assert scrub(text) == expected


def test_the_pieces_of_a_known_url_are_scrubbed_on_their_own():
    hide_url("https://bob:letmein@rpc.example/solana/tok3n-in-path?api-key=k%2By-0123")
    text = "letmein tok3n-in-path k+y-0123 k%2By-0123 Ym9iOmxldG1laW4= solana-keygen"
    assert scrub(text) == "[hidden] " * 5 + "solana-keygen"


def test_a_known_key_is_scrubbed_but_its_address_is_not():
    keypair = Keypair()
    hide_keypair(keypair)
    text = f"{keypair} {keypair.secret()[:32].hex()} {keypair.pubkey()}"
    assert scrub(text) == f"[hidden] [hidden] {keypair.pubkey()}"


def test_labels_are_distinct_and_hold_no_secret():
    urls = ["https://u:p@a.example/1", "https://a.example/2", f"http://{'f' * 32}.b.example:81?k"]
    assert endpoint_labels(urls) == ["a.example#1", "a.example#2", "*.b.example:81"]
