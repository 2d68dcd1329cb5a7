"""The bytes and account lists here are written out from the protocol's tables."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from solders.pubkey import Pubkey

from cranker import curta
from cranker.curta import DecodeError, ModelConfig

PROGRAM, ME, RUN, MODEL, W0, W1, W2 = (Pubkey(bytes([n]) * 32) for n in range(1, 8))
SYSTEM = Pubkey.default()
LOADER = Pubkey.from_string("BPFLoaderUpgradeab1e11111111111111111111111")
CONFIG, CONFIG_BUMP = Pubkey.find_program_address([b"config"], PROGRAM)
FEE, FEE_BUMP = Pubkey.find_program_address([b"fee"], PROGRAM)
VAULT, _ = Pubkey.find_program_address([b"model-vault", bytes(MODEL)], PROGRAM)
EVENTS, _ = Pubkey.find_program_address([b"__event_authority"], PROGRAM)
PROGRAM_DATA, _ = Pubkey.find_program_address([bytes(PROGRAM)], LOADER)
SHAPE = ModelConfig(1, 2, 3, 4, 5, 6, 7)


def u(bits, *values):
    return b"".join(value.to_bytes(bits // 8, "little") for value in values)


TURN = {
    "cranker": ME,
    "run": RUN,
    "model": MODEL,
    "metadata": W0,
    "expected_turn": 2**40,
    "nonce": 9,
}
TURN_ACCOUNTS = [(ME, "sw"), (RUN, "w"), (MODEL, ""), (CONFIG, ""), (W0, "")]
OPEN = {
    "opener": ME,
    "model": MODEL,
    "run": RUN,
    "metadata": W0,
    "max_tokens": 1,
    "temperature_q16": 2,
    "seed": 3,
}
CREATE = {
    "publisher": ME,
    "model": MODEL,
    "royalty": 8,
    "config": SHAPE,
    "sections": [(W0, 10), (W1, 11)],
}

# The instruction, its accounts (signer, writable), its data, and that data decoded.
CASES = [
    (
        curta.init_config_instruction(PROGRAM, authority=ME, turn_reward=5, protocol_share_bps=6),
        [(ME, "sw"), (CONFIG, "w"), (FEE, "w"), (SYSTEM, ""), (PROGRAM_DATA, "")],
        u(8, 0) + u(64, 5) + u(16, 6) + u(8, CONFIG_BUMP, FEE_BUMP),
        curta.InitConfig(5, 6, CONFIG_BUMP, FEE_BUMP),
    ),
    (
        curta.set_config_instruction(PROGRAM, authority=ME, turn_reward=5, protocol_share_bps=6),
        [(ME, "s"), (CONFIG, "w")],
        u(8, 1) + u(64, 5) + u(16, 6),
        curta.SetConfig(5, 6),
    ),
    (
        curta.create_model_instruction(PROGRAM, name="é", weights_hash=b"h" * 32, **CREATE),
        [(ME, "sw"), (MODEL, "sw"), (VAULT, "w"), (SYSTEM, "")],
        (u(8, 2) + u(64, 8) + u(32, 1, 2, 3, 4, 5, 6, 7) + b"\x02\xc3\xa9" + b"h" * 32)
        + (u(32, 2) + bytes(W0) + u(64, 10) + bytes(W1) + u(64, 11)),
        curta.CreateModel(8, SHAPE, "é", b"h" * 32, ((W0, 10), (W1, 11))),
    ),
    (
        curta.write_weights_instruction(
            PROGRAM, publisher=ME, model=MODEL, weights=W1, section=1, offset=800, chunk=b"abc"
        ),
        [(ME, "s"), (MODEL, "w"), (W1, "w")],
        u(8, 3) + u(32, 1) + u(64, 800) + b"abc",
        curta.WriteWeights(1, 800, b"abc"),
    ),
    (
        curta.seal_model_instruction(
            PROGRAM, publisher=ME, model=MODEL, weights=W1, expected_step=5
        ),
        [(ME, "s"), (MODEL, "w"), (W1, "")],
        u(8, 4) + u(64, 5),
        curta.SealModel(5),
    ),
    (
        curta.set_royalty_instruction(PROGRAM, publisher=ME, model=MODEL, royalty=7),
        [(ME, "s"), (MODEL, "w")],
        u(8, 5) + u(64, 7),
        curta.SetRoyalty(7),
    ),
    (
        curta.claim_royalties_instruction(PROGRAM, publisher=ME, model=MODEL, amount=0),
        [(ME, "sw"), (MODEL, ""), (VAULT, "w")],
        u(8, 6) + u(64, 0),
        curta.ClaimRoyalties(0),
    ),
    (
        curta.open_run_instruction(PROGRAM, budget=4, prompt="é!", **OPEN),
        [(ME, "sw"), (MODEL, "w"), (RUN, "w"), (CONFIG, ""), (W0, ""), (SYSTEM, "")],
        u(8, 7) + u(32, 1, 2) + u(64, 3, 4) + u(32, 3) + b"\xc3\xa9!",
        curta.OpenRun(1, 2, 3, 4, "é!"),
    ),
    (
        curta.turn_instruction(PROGRAM, weights=[W1], **TURN),
        [*TURN_ACCOUNTS, (W1, "")],
        u(8, 8) + u(64, 2**40, 9) + u(8, 1),
        curta.Turn(2**40, 9, 1),
    ),
    (
        curta.turn_instruction(PROGRAM, weights=[W2, W1], **TURN),
        [*TURN_ACCOUNTS, (W2, ""), (W1, "")],
        u(8, 8) + u(64, 2**40, 9) + u(8, 2),
        curta.Turn(2**40, 9, 2),
    ),
    (
        curta.fund_instruction(PROGRAM, funder=ME, run=RUN, amount=7),
        [(ME, "sw"), (RUN, "w"), (SYSTEM, "")],
        u(8, 9) + u(64, 7),
        curta.Fund(7),
    ),
    (
        curta.cancel_instruction(PROGRAM, opener=ME, run=RUN),
        [(ME, "s"), (RUN, "w")],
        u(8, 10),
        curta.Cancel(),
    ),
    (
        curta.settle_instruction(PROGRAM, caller=ME, run=RUN, model=MODEL),
        [(ME, "s"), (RUN, "w"), (MODEL, "w"), (VAULT, "w"), (FEE, "w"), (CONFIG, "")],
        u(8, 11),
        curta.Settle(),
    ),
    (
        curta.close_run_instruction(PROGRAM, opener=ME, run=RUN),
        [(ME, "sw"), (RUN, "w")],
        u(8, 12),
        curta.CloseRun(),
    ),
]


def event(tag, values, tokens=()):
    addresses = bytes(RUN) + bytes(ME) + bytes(MODEL)
    start = b"\xe4\x45\xa5\x2e\x51\xcb\x9a\x1d" + u(8, tag) + addresses
    return start + u(64, *values) + u(32, len(tokens), *tokens)


@pytest.mark.parametrize(
    ("built", "accounts", "data", "decoded"), CASES, ids=[type(c[3]).__name__ for c in CASES]
)
def test_an_instruction_is_built_and_decoded(built, accounts, data, decoded):
    metas = [(m.pubkey, "s" * m.is_signer + "w" * m.is_writable) for m in built.accounts]
    assert metas == [*accounts, (EVENTS, ""), (PROGRAM, "")]
    assert (built.program_id, built.data) == (PROGRAM, data)
    assert curta.decode_instruction(data) == decoded


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"", "cut short"),
        (u(8, 13), "tag 13"),
        (u(8, 10, 0), "too many"),
        (u(8, 8) + u(64, 1, 1), "cut short"),
        (u(8, 8) + u(64, 1, 1) + u(8, 3), "1 or 2"),
        (u(8, 9) + u(64, 0), "zero"),
        (u(8, 3) + u(32, 1) + u(64, 0), "empty chunk"),
        (u(8, 7) + bytes(24) + u(32, 1) + b"\xff", "UTF-8"),
        (u(8, 2) + bytes(36) + b"\x01a" + bytes(32) + u(32, 2**32 - 1), "cut short"),
    ],
)
def test_bad_instruction_data_is_named(data, complaint):
    with pytest.raises(DecodeError, match=complaint):
        curta.decode_instruction(data)


@pytest.mark.parametrize(
    ("build", "arguments", "complaint"),
    [
        (curta.turn_instruction, TURN | {"weights": []}, "1 or 2"),
        (curta.turn_instruction, TURN | {"weights": [W1], "nonce": 2**64}, "does not fit"),
        (curta.open_run_instruction, OPEN | {"budget": 1, "prompt": "é" * 513}, "1024 bytes"),
        (curta.create_model_instruction, CREATE | {"name": "", "weights_hash": bytes(32)}, "name"),
        (curta.create_model_instruction, CREATE | {"name": "a", "weights_hash": b""}, "hash"),
    ],
)
def test_a_builder_refuses_what_cannot_be_encoded(build, arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        build(PROGRAM, **arguments)


def test_a_turns_event_has_named_values():
    turn = curta.decode_event(event(8, (10, 11, 12, 13, 14, 2), (7, 511)))
    assert (turn.account, turn.signer, turn.related, turn.tokens) == (RUN, ME, MODEL, (7, 511))
    assert (turn.turns, turn.reward_paid, turn.royalty_accrued) == (10, 11, 12)
    assert (turn.protocol_accrued, turn.budget_remaining) == (13, 14)
    assert turn.state is curta.RunState.COMPLETE


def test_other_events_keep_six_numbers():
    values = (1, 2, 3, 4, 5, 99)
    expected = curta.Event(curta.InstructionTag.SETTLE, RUN, ME, MODEL, values, ())
    assert curta.decode_event(event(11, values)) == expected
    with pytest.raises(DecodeError, match="state"):
        curta.decode_event(event(8, values))
    with pytest.raises(DecodeError, match="not an event"):
        curta.decode_event(event(11, values)[::-1])


def test_errors_are_numbered_in_the_order_declared():
    names = """InvalidInstruction InvalidAccount MissingSignature InvalidOwner InvalidSize
        AlreadyInitialized InvalidAuthority InvalidState InvalidConfig InvalidModel InvalidWeights
        InvalidOffset HashMismatch ArithmeticOverflow InsufficientBudget StaleTurn CoreError
        NotSettled InvalidEvent InsufficientFunds Custom(6020)"""
    assert [curta.error_name(code) for code in range(6000, 6021)] == names.split()


@settings(max_examples=300)
@given(
    st.sampled_from([case[2] for case in CASES] + [event(8, (0,) * 6, (1, 2))]),
    st.integers(0, 170),
    st.binary(max_size=8),
    st.booleans(),
)
def test_no_bytes_raise_anything_but_decode_error(data, offset, damage, cut):
    data = data[:offset] + damage + (b"" if cut else data[offset + len(damage) :])
    for decode in (curta.decode_instruction, curta.decode_event):
        with suppress(DecodeError):
            decode(data)
