from hypothesis import given
from hypothesis import strategies as st
from solders.account import Account
from solders.hash import Hash
from solders.pubkey import Pubkey
from solders.signature import Signature

from cranker.localnet.accounts import Stored
from cranker.localnet.blocks import Chain, Landed
from cranker.localnet.profiles import profile_named

DATA = bytes(range(251)) * 200
ADDRESS = Pubkey.new_unique()


def stored(data, previous=None):
    return Stored.of(Account(1, data, ADDRESS), previous)


def grow(chain, parent=None, skip=0):
    block = chain.begin(parent or chain.head, chain.head.slot + 1 + skip, 0)
    signature = Signature.new_unique()
    block.landed[signature] = Landed(
        signature, b"", b"", block.slot, 0, 0, None, 0, 0, (), (), None
    )
    block.writes[ADDRESS] = Stored(block.slot)
    chain.publish(block)
    return block, signature


@given(st.integers(0, 60_000), st.integers(0, 60_000))
def test_any_slice_reads_as_from_plain_bytes(offset, length):
    assert stored(DATA).read(offset, length) == DATA[offset : offset + length]


def test_versions_share_the_pages_that_did_not_change():
    old = stored(DATA)
    new = stored(b"x" + DATA[1:], old)
    assert new.read() == b"x" + DATA[1:]
    assert [a is b for a, b in zip(old.pages, new.pages, strict=True)] == [False, True, True, True]


def test_a_blockhash_ages_by_blocks_not_slots():
    chain = Chain(profile_named("fast", blockhash_life_blocks=3), Hash.default(), 0)
    recent = chain.head.hash
    ages = [chain.is_recent(recent, grow(chain, skip=10)[0]) for _ in range(4)]
    assert ages == [True, True, True, False]


def test_an_abandoned_block_leaves_nothing_behind():
    chain = Chain(profile_named("fast"), Hash.default(), 0)
    dead, signature = grow(chain)
    assert chain.find(signature, chain.head)
    grow(chain, dead.parent)
    grow(chain)
    assert chain.find(signature, chain.head) is None
    assert not chain.is_recent(dead.hash, chain.head)


def test_a_long_chain_keeps_only_so_much():
    limits = {"history_transactions": 50, "status_cache_slots": 5, "blockhash_life_blocks": 5}
    chain = Chain(profile_named("fast", **limits), Hash.default(), 0)
    _, first = grow(chain)
    for _ in range(500):
        grow(chain)
    history = list(chain.newest_first(chain.head))
    assert (len(history), history[-1].slot) == (50, chain.first_available_slot)
    assert chain.find(first, chain.head) is None
    kept = list(chain.head.lineage())
    assert len(kept) < 100
    assert all(block.balance(ADDRESS) == block.slot for block in kept)
    assert chain.rooted[ADDRESS].lamports == kept[-1].slot - 1
