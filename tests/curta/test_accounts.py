"""The bytes here are laid out from the protocol's tables, offset by offset."""

from contextlib import suppress
from dataclasses import asdict, astuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from solders.pubkey import Pubkey

from cranker import curta
from cranker.curta import DecodeError, ModelConfig, RunState, Section

A, B, C, PROGRAM = (Pubkey(bytes([n]) * 32) for n in (1, 2, 3, 9))
STORIES_260K = ModelConfig(64, 172, 5, 8, 4, 512, 512)
STORIES_15M = ModelConfig(288, 768, 6, 6, 6, 32_000, 256)


def u(bits, value):
    return value.to_bytes(bits // 8, "little")


def lay(base, fields):
    data = bytearray(base)
    for offset, value in fields.items():
        data[offset : offset + len(bytes(value))] = bytes(value)
    return bytes(data)


CONFIG = lay(128, {0: b"CURTACFG", 8: A, 40: B, 72: u(64, 2**40), 80: u(16, 500), 82: b"\xfe\xfd"})
WEIGHTS = lay(2_051, {0: b"CURTAWGT", 8: A, 40: u(32, 3), 64: b"\x01", 2_048: b"abc"})
MODEL = lay(
    4_096,
    {0: b"CURTAMDL", 8: A, 40: B}
    | {72 + 4 * place: u(32, value) for place, value in enumerate(astuple(STORIES_260K))}
    | {100: u(32, 2), 104: b"\x01", 105: b"\xfc", 108: u(32, 11), 112: u(64, 12), 120: u(64, 13)}
    | {128: b"h" * 32, 160: b"r" * 32, 192: u(64, 14), 200: u(64, 15), 208: u(64, 16)}
    | {216: u(64, 17), 224: u(64, 18), 232: u(32, 5), 236: "café".encode()}
    | {304: u(32, 19), 312: u(64, 20)}
    | {512: B, 544: u(64, 21), 552: u(64, 22), 560: C, 592: u(64, 23), 600: u(64, 24)},
)
RUN_NUMBERS = {
    "protocol_share_bps": (106, 16, 250),
    "max_tokens": (108, 32, 12),
    "temperature_q16": (112, 32, 65_536),
    "prompt_length": (116, 32, 16),
    "seed": (120, 64, 2**64 - 1),
    "turn_reward": (128, 64, 101),
    "royalty": (136, 64, 102),
    "budget_deposited": (144, 64, 103),
    "budget_remaining": (152, 64, 104),
    "rewards_paid": (160, 64, 105),
    "royalties_accrued": (168, 64, 106),
    "protocol_accrued": (176, 64, 107),
    "turns": (184, 64, 2**40),
    "generated": (192, 32, 2),
    "core_length": (196, 32, 48_048),
    "opened_slot": (200, 64, 108),
    "last_slot": (208, 64, 109),
    "next_turn_cost": (216, 64, 110),
}
# With 16 bytes of prompt and 12 tokens, the working state has ids at 216 and text at 264.
RUN = lay(
    48_304,
    {0: b"CURTARUN", 8: A, 40: B, 72: C, 104: b"\x03", 105: b"\x01"}
    | {offset: u(bits, value) for offset, bits, value in RUN_NUMBERS.values()}
    | {256: b"CURTAST2", 256 + 28: u(32, 16), 256 + 36: u(32, 12), 256 + 40: u(32, 65_536)}
    | {256 + 44: u(32, 2), 256 + 48: u(32, 8), 256 + 128: b"Once upon a time"}
    | {256 + 216: u(32, 7) + u(32, 511), 256 + 264: b", there\xc3"},
)
EXAMPLES = [
    (curta.decode_config, CONFIG),
    (curta.decode_model, MODEL),
    (curta.decode_weights, WEIGHTS[:2_049]),
    (curta.decode_run_head, RUN[:256]),
    (curta.decode_run, RUN),
    (curta.decode_fee_vault, b"CURTAFEE"),
    (curta.decode_model_vault, b"CURTAVLT"),
]


def test_config():
    assert curta.decode_config(CONFIG) == curta.Config(A, B, 2**40, 500, 254, 253)


def test_model():
    assert curta.decode_model(MODEL) == curta.Model(
        publisher=A,
        vault=B,
        config=STORIES_260K,
        sealed=True,
        vault_bump=252,
        sealing=False,
        seal_section=11,
        seal_offset=12,
        royalty=13,
        weights_hash=b"h" * 32,
        running_hash=b"r" * 32,
        weight_bytes=14,
        runs_opened=15,
        tokens_settled=16,
        royalties_settled=17,
        created_slot=18,
        name="café",
        tokenizer_cursor=19,
        seal_step=20,
        sections=(Section(B, 21, 22), Section(C, 23, 24)),
    )


def test_weights_are_checked_against_their_model_and_section():
    weights = curta.decode_weights(WEIGHTS, model=A, section=3)
    assert weights == curta.Weights(A, 3, b"\x01" + bytes(1_983), b"abc")
    with pytest.raises(DecodeError, match="belong to model"):
        curta.decode_weights(WEIGHTS, model=B)
    with pytest.raises(DecodeError, match="section 3, not 0"):
        curta.decode_weights(WEIGHTS, section=0)


@pytest.mark.parametrize(
    ("length", "core"), [(256, b""), (384, RUN[256:384]), (None, RUN[256:384])]
)
def test_run_head(length, core):
    head = curta.decode_run_head(RUN[:length])
    assert asdict(head) == {
        "opener": A,
        "model": B,
        "config": C,
        "state": RunState.CANCELLED,
        "settled": True,
        "core": core,
    } | {name: value for name, (_, _, value) in RUN_NUMBERS.items()}
    assert head.account_bytes == 48_304


def test_a_runs_output_may_stop_inside_a_character():
    run = curta.decode_run(RUN)
    assert (run.prompt, run.tokens, run.text) == ("Once upon a time", (7, 511), ", there\ufffd")


def test_run_sizes():
    assert curta.run_account_size(STORIES_260K, 16, 12) == 48_304
    assert curta.run_account_size(STORIES_15M, 16, 8) == 624_832
    # Each region is padded to eight bytes, and positions stop at the context length.
    tiny = ModelConfig(2, 3, 1, 2, 1, 5, 2)
    assert curta.run_account_size(tiny, 1, 1) == 256 + 288 + 64 + 48 + 40 + 16 + 16


@pytest.mark.parametrize(("prompt_bytes", "max_tokens"), [(1_025, 1), (-1, 1), (0, 0), (0, 513)])
def test_a_run_outside_the_protocols_limits_has_no_size(prompt_bytes, max_tokens):
    with pytest.raises(ValueError, match=r"prompt|max_tokens"):
        curta.run_account_size(STORIES_260K, prompt_bytes, max_tokens)


@pytest.mark.parametrize(
    ("decode", "data"), EXAMPLES, ids=lambda each: getattr(each, "__name__", "")
)
def test_a_wrong_tag_length_or_owner_is_named(decode, data):
    decode(data, owner=PROGRAM, program_id=PROGRAM)
    with pytest.raises(DecodeError, match="tag"):
        decode(b"CURTAXXX" + data[8:])
    with pytest.raises(DecodeError, match="length"):
        decode(data[:-1] if len(data) > 8 else data + b"\0")
    with pytest.raises(DecodeError, match="owner"):
        decode(data, owner=A, program_id=PROGRAM)
    with pytest.raises(TypeError, match="both"):
        decode(data, owner=A)


@pytest.mark.parametrize(
    ("decode", "data", "field", "complaint"),
    [
        (curta.decode_model, MODEL, {100: u(32, 65)}, "sections"),
        (curta.decode_model, MODEL, {232: u(32, 65)}, "name"),
        (curta.decode_run_head, RUN, {104: b"\x04"}, "state"),
        (curta.decode_run, RUN, {256: b"CURTAST1"}, "working state has the tag"),
        (curta.decode_run, RUN, {256 + 44: u(32, 13)}, "do not fit"),
        (curta.decode_run, RUN, {256 + 48: u(32, 12 * 128 + 1)}, "do not fit"),
        (curta.decode_run, RUN, {256 + 28: u(32, 2**32 - 1)}, "do not fit"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_an_impossible_field_is_named(decode, data, field, complaint):
    with pytest.raises(DecodeError, match=complaint):
        decode(lay(data, field))


@settings(max_examples=300)
@given(
    st.sampled_from(EXAMPLES),
    st.dictionaries(st.integers(0, 400), st.binary(min_size=1, max_size=8), max_size=8),
    st.none() | st.integers(0, 600),
)
def test_no_bytes_raise_anything_but_decode_error(example, damage, length):
    decode, data = example
    with suppress(DecodeError):
        decode(lay(data, damage)[:length])
