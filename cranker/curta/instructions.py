"""Builders for the thirteen instructions. They derive every address that can be derived."""

import struct
from collections.abc import Sequence
from dataclasses import astuple

from solders.instruction import AccountMeta, Instruction
from solders.pubkey import Pubkey
from solders.system_program import ID as SYSTEM_PROGRAM

from cranker.curta.accounts import MAX_NAME_BYTES, ModelConfig
from cranker.curta.addresses import (
    CONFIG_SEED,
    FEE_VAULT_SEED,
    config_address,
    derive,
    event_authority_address,
    fee_vault_address,
    model_vault_address,
)
from cranker.curta.arguments import InstructionTag as Tag
from cranker.curta.runs import MAX_PROMPT_BYTES

_LOADER = Pubkey.from_string("BPFLoaderUpgradeab1e11111111111111111111111")


def init_config_instruction(
    program_id: Pubkey, *, authority: Pubkey, turn_reward: int, protocol_share_bps: int
) -> Instruction:
    config, config_bump = derive(program_id, CONFIG_SEED)
    fee_vault, fee_bump = derive(program_id, FEE_VAULT_SEED)
    program_data, _ = derive(_LOADER, bytes(program_id))
    accounts = [_payer(authority), _write(config), _write(fee_vault)]
    accounts += [_read(SYSTEM_PROGRAM), _read(program_data)]
    data = _pack("QHBB", turn_reward, protocol_share_bps, config_bump, fee_bump)
    return _build(program_id, Tag.INIT_CONFIG, accounts, data)


def set_config_instruction(
    program_id: Pubkey, *, authority: Pubkey, turn_reward: int, protocol_share_bps: int
) -> Instruction:
    accounts = [_signer(authority), _write(config_address(program_id))]
    data = _pack("QH", turn_reward, protocol_share_bps)
    return _build(program_id, Tag.SET_CONFIG, accounts, data)


def create_model_instruction(
    program_id: Pubkey,
    *,
    publisher: Pubkey,
    model: Pubkey,
    royalty: int,
    config: ModelConfig,
    name: str,
    weights_hash: bytes,
    sections: Sequence[tuple[Pubkey, int]],
) -> Instruction:
    """`sections` holds each weight account with its section's length."""
    encoded = name.encode()
    if not 1 <= len(encoded) <= MAX_NAME_BYTES:
        raise ValueError(f"a model's name has 1 to {MAX_NAME_BYTES} bytes, not {len(encoded)}")
    if len(weights_hash) != 32:
        raise ValueError(f"a weights hash has 32 bytes, not {len(weights_hash)}")
    vault = model_vault_address(program_id, model)
    accounts = [_payer(publisher), _payer(model), _write(vault), _read(SYSTEM_PROGRAM)]
    data = _pack("Q7IB", royalty, *astuple(config), len(encoded)) + encoded + weights_hash
    data += _pack("I", len(sections))
    data += b"".join(bytes(address) + _pack("Q", length) for address, length in sections)
    return _build(program_id, Tag.CREATE_MODEL, accounts, data)


def write_weights_instruction(
    program_id: Pubkey,
    *,
    publisher: Pubkey,
    model: Pubkey,
    weights: Pubkey,
    section: int,
    offset: int,
    chunk: bytes,
) -> Instruction:
    accounts = [_signer(publisher), _write(model), _write(weights)]
    return _build(program_id, Tag.WRITE_WEIGHTS, accounts, _pack("IQ", section, offset) + chunk)


def seal_model_instruction(
    program_id: Pubkey, *, publisher: Pubkey, model: Pubkey, weights: Pubkey, expected_step: int
) -> Instruction:
    accounts = [_signer(publisher), _write(model), _read(weights)]
    return _build(program_id, Tag.SEAL_MODEL, accounts, _pack("Q", expected_step))


def set_royalty_instruction(
    program_id: Pubkey, *, publisher: Pubkey, model: Pubkey, royalty: int
) -> Instruction:
    accounts = [_signer(publisher), _write(model)]
    return _build(program_id, Tag.SET_ROYALTY, accounts, _pack("Q", royalty))


def claim_royalties_instruction(
    program_id: Pubkey, *, publisher: Pubkey, model: Pubkey, amount: int
) -> Instruction:
    """An amount of zero claims all that the vault holds above its rent."""
    accounts = [_payer(publisher), _read(model), _write(model_vault_address(program_id, model))]
    return _build(program_id, Tag.CLAIM_ROYALTIES, accounts, _pack("Q", amount))


def open_run_instruction(
    program_id: Pubkey,
    *,
    opener: Pubkey,
    model: Pubkey,
    run: Pubkey,
    metadata: Pubkey,
    max_tokens: int,
    temperature_q16: int,
    seed: int,
    budget: int,
    prompt: str,
) -> Instruction:
    """The same transaction must first create `run`, holding its rent and the budget."""
    encoded = prompt.encode()
    if len(encoded) > MAX_PROMPT_BYTES:
        raise ValueError(f"a prompt has at most {MAX_PROMPT_BYTES} bytes, not {len(encoded)}")
    accounts = [_payer(opener), _write(model), _write(run)]
    accounts += map(_read, (config_address(program_id), metadata, SYSTEM_PROGRAM))
    data = _pack("IIQQI", max_tokens, temperature_q16, seed, budget, len(encoded)) + encoded
    return _build(program_id, Tag.OPEN_RUN, accounts, data)


def turn_instruction(
    program_id: Pubkey,
    *,
    cranker: Pubkey,
    run: Pubkey,
    model: Pubkey,
    metadata: Pubkey,
    weights: Sequence[Pubkey],
    expected_turn: int,
    nonce: int,
) -> Instruction:
    """`metadata` is the model's section zero; `weights` are the matrix sections read, in order."""
    if len(weights) not in (1, 2):
        raise ValueError(f"a turn reads 1 or 2 weight accounts, not {len(weights)}")
    accounts = [_payer(cranker), _write(run)]
    accounts += map(_read, (model, config_address(program_id), metadata, *weights))
    return _build(program_id, Tag.TURN, accounts, _pack("QQB", expected_turn, nonce, len(weights)))


def fund_instruction(
    program_id: Pubkey, *, funder: Pubkey, run: Pubkey, amount: int
) -> Instruction:
    accounts = [_payer(funder), _write(run), _read(SYSTEM_PROGRAM)]
    return _build(program_id, Tag.FUND, accounts, _pack("Q", amount))


def cancel_instruction(program_id: Pubkey, *, opener: Pubkey, run: Pubkey) -> Instruction:
    return _build(program_id, Tag.CANCEL, [_signer(opener), _write(run)])


def settle_instruction(
    program_id: Pubkey, *, caller: Pubkey, run: Pubkey, model: Pubkey
) -> Instruction:
    vaults = model_vault_address(program_id, model), fee_vault_address(program_id)
    accounts = [_signer(caller), *map(_write, (run, model, *vaults))]
    return _build(program_id, Tag.SETTLE, [*accounts, _read(config_address(program_id))])


def close_run_instruction(program_id: Pubkey, *, opener: Pubkey, run: Pubkey) -> Instruction:
    return _build(program_id, Tag.CLOSE_RUN, [_payer(opener), _write(run)])


def _build(
    program_id: Pubkey, tag: Tag, accounts: list[AccountMeta], data: bytes = b""
) -> Instruction:
    for_events = [_read(event_authority_address(program_id)), _read(program_id)]
    return Instruction(program_id, bytes([tag]) + data, accounts + for_events)


def _pack(layout: str, *numbers: int) -> bytes:
    try:
        return struct.pack(f"<{layout}", *numbers)
    except struct.error as error:
        raise ValueError(f"one of {numbers} does not fit its field: {error}") from None


def _payer(address: Pubkey) -> AccountMeta:
    return AccountMeta(address, is_signer=True, is_writable=True)


def _signer(address: Pubkey) -> AccountMeta:
    return AccountMeta(address, is_signer=True, is_writable=False)


def _write(address: Pubkey) -> AccountMeta:
    return AccountMeta(address, is_signer=False, is_writable=True)


def _read(address: Pubkey) -> AccountMeta:
    return AccountMeta(address, is_signer=False, is_writable=False)
