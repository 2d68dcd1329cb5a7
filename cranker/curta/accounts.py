"""Config, models, weights and vaults. Runs have their own module.

Every decoder checks the tag and the length. Anyone can write a tag into an account of their own,
so pass `owner` and `program_id` too when the bytes come from the chain.
"""

import struct
from dataclasses import dataclass
from typing import Any

from solders.pubkey import Pubkey

from cranker.curta.errors import DecodeError

CONFIG_TAG = b"CURTACFG"
FEE_VAULT_TAG = b"CURTAFEE"
MODEL_TAG = b"CURTAMDL"
MODEL_VAULT_TAG = b"CURTAVLT"
WEIGHTS_TAG = b"CURTAWGT"

CONFIG_BYTES = 128
VAULT_BYTES = 8
MODEL_BYTES = 4096
MODEL_SEALED_OFFSET = 104
WEIGHTS_HEADER_BYTES = 2048

MAX_ACCOUNT_BYTES = 10_485_760
MAX_SECTION_BYTES = MAX_ACCOUNT_BYTES - WEIGHTS_HEADER_BYTES
MAX_NAME_BYTES = 64
MAX_SECTIONS = 64

_CONFIG = struct.Struct("<8x32s32sQHBB")
_MODEL_CONFIG = struct.Struct("<7I")
_MODEL = struct.Struct("<8x32s32s28sI?B?xIQQ32s32s5QI64s4xI4xQ")
_DESCRIPTOR = struct.Struct("<32sQQ")
_DESCRIPTORS_OFFSET = 512
_WEIGHTS = struct.Struct("<8x32sI20x1984s")


@dataclass(frozen=True, slots=True)
class Config:
    authority: Pubkey
    fee_vault: Pubkey
    turn_reward: int
    protocol_share_bps: int
    config_bump: int
    fee_bump: int


@dataclass(frozen=True, slots=True)
class ModelConfig:
    dim: int
    hidden_dim: int
    layers: int
    heads: int
    kv_heads: int
    vocab_size: int
    context_length: int


@dataclass(frozen=True, slots=True)
class Section:
    address: Pubkey
    length: int  # without the weight account's header
    written: int

    @property
    def account_bytes(self) -> int:
        return WEIGHTS_HEADER_BYTES + self.length


@dataclass(frozen=True, slots=True)
class Model:
    publisher: Pubkey
    vault: Pubkey
    config: ModelConfig
    sealed: bool
    vault_bump: int
    sealing: bool
    seal_section: int
    seal_offset: int
    royalty: int
    weights_hash: bytes
    running_hash: bytes
    weight_bytes: int
    runs_opened: int
    tokens_settled: int
    royalties_settled: int
    created_slot: int
    name: str
    tokenizer_cursor: int
    seal_step: int
    sections: tuple[Section, ...]  # the tokenizer and tables first, then the matrices


@dataclass(frozen=True, slots=True)
class Weights:
    model: Pubkey
    section: int
    bitmap: bytes  # one bit for each 800-byte chunk written, lowest bit first
    data: bytes


def check_account(
    kind: str,
    data: bytes,
    tag: bytes,
    lengths: tuple[int, int],
    owner: Pubkey | None,
    program_id: Pubkey | None,
) -> None:
    """Refuse a wrong owner, a wrong tag, or a length outside the least and the most."""
    if (owner is None) != (program_id is None):
        raise TypeError("pass both owner and program_id, or neither")
    if owner != program_id:
        raise DecodeError(f"not a {kind} account: its owner is {owner}, not {program_id}")
    if data[:8] != tag:
        raise DecodeError(f"not a {kind} account: its tag is {bytes(data[:8])!r}, not {tag!r}")
    least, most = lengths
    if not least <= len(data) <= most:
        expected = f"{least}" if least == most else f"{least} to {most}"
        raise DecodeError(f"not a {kind} account: its length is {len(data)}, not {expected}")


def decode_config(
    data: bytes, *, owner: Pubkey | None = None, program_id: Pubkey | None = None
) -> Config:
    check_account("Config", data, CONFIG_TAG, (CONFIG_BYTES, CONFIG_BYTES), owner, program_id)
    authority, fee_vault, *numbers = _CONFIG.unpack_from(data)
    return Config(Pubkey(authority), Pubkey(fee_vault), *numbers)


def decode_model(
    data: bytes, *, owner: Pubkey | None = None, program_id: Pubkey | None = None
) -> Model:
    check_account("Model", data, MODEL_TAG, (MODEL_BYTES, MODEL_BYTES), owner, program_id)
    publisher, vault, config, section_count, *rest = _MODEL.unpack_from(data)
    *counters, name_length, name, tokenizer_cursor, seal_step = rest
    if not 2 <= section_count <= MAX_SECTIONS:
        raise DecodeError(f"a model has 2 to {MAX_SECTIONS} sections, not {section_count}")
    if not 1 <= name_length <= MAX_NAME_BYTES:
        raise DecodeError(f"a model's name has 1 to {MAX_NAME_BYTES} bytes, not {name_length}")
    descriptors = data[_DESCRIPTORS_OFFSET : _DESCRIPTORS_OFFSET + _DESCRIPTOR.size * section_count]
    sections = tuple(
        Section(Pubkey(address), length, written)
        for address, length, written in _DESCRIPTOR.iter_unpack(descriptors)
    )
    name = name[:name_length].decode(errors="replace")
    fields: tuple[Any, ...] = (*counters, name, tokenizer_cursor, seal_step, sections)
    return Model(
        Pubkey(publisher), Pubkey(vault), ModelConfig(*_MODEL_CONFIG.unpack(config)), *fields
    )


def decode_weights(
    data: bytes,
    *,
    model: Pubkey | None = None,
    section: int | None = None,
    owner: Pubkey | None = None,
    program_id: Pubkey | None = None,
) -> Weights:
    """Decode a weight account, checking its model and section number when they are given."""
    lengths = (WEIGHTS_HEADER_BYTES + 1, MAX_ACCOUNT_BYTES)
    check_account("weight", data, WEIGHTS_TAG, lengths, owner, program_id)
    its_model, its_section, bitmap = _WEIGHTS.unpack_from(data)
    if model is not None and Pubkey(its_model) != model:
        raise DecodeError(f"these weights belong to model {Pubkey(its_model)}, not {model}")
    if section is not None and its_section != section:
        raise DecodeError(f"these weights are section {its_section}, not {section}")
    return Weights(Pubkey(its_model), its_section, bitmap, bytes(data[WEIGHTS_HEADER_BYTES:]))


def decode_fee_vault(
    data: bytes, *, owner: Pubkey | None = None, program_id: Pubkey | None = None
) -> None:
    """A vault holds nothing but its tag, so this only checks. Its balance is its lamports."""
    check_account("FeeVault", data, FEE_VAULT_TAG, (VAULT_BYTES, VAULT_BYTES), owner, program_id)


def decode_model_vault(
    data: bytes, *, owner: Pubkey | None = None, program_id: Pubkey | None = None
) -> None:
    """A vault holds nothing but its tag, so this only checks. Its balance is its lamports."""
    lengths = (VAULT_BYTES, VAULT_BYTES)
    check_account("ModelVault", data, MODEL_VAULT_TAG, lengths, owner, program_id)
