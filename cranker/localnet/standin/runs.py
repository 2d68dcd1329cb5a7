"""Runs on stand-in models: what they cost, and two ways to open one."""

import struct

from solders.account import Account
from solders.instruction import Instruction
from solders.pubkey import Pubkey
from solders.system_program import CreateAccountParams, create_account

from cranker import curta
from cranker.curta import RunState
from cranker.localnet.standin.models import PROTOCOL_SHARE_BPS, REFERENCE_REWARD, StandinModel
from cranker.localnet.standin.oracle import PROMPT_BYTES_PER_PASS, Cursor, write_cursor
from cranker.localnet.standin.program import PROGRAM_ID, exempt_account

PROMPT = "Once upon a time"


def turns_for(model: StandinModel, prompt: str, max_tokens: int) -> int:
    return (len(prompt.encode()) // PROMPT_BYTES_PER_PASS + max_tokens) * model.turns_per_token


def full_budget(
    model: StandinModel,
    prompt: str,
    max_tokens: int,
    reward: int = REFERENCE_REWARD,
    protocol_share_bps: int = PROTOCOL_SHARE_BPS,
) -> int:
    """Exactly the lamports that take a run to its end."""
    plain_turns = turns_for(model, prompt, max_tokens) - max_tokens
    token_cost = turn_cost(reward + model.royalty, protocol_share_bps)
    return plain_turns * turn_cost(reward, protocol_share_bps) + max_tokens * token_cost


def turn_cost(paid_lamports: int, protocol_share_bps: int = PROTOCOL_SHARE_BPS) -> int:
    """The charge for a turn that pays out so much in reward and royalty."""
    return paid_lamports + paid_lamports * protocol_share_bps // 10_000


def run_bytes(model: StandinModel, prompt: str, max_tokens: int) -> int:
    return curta.run_account_size(model.config, len(prompt.encode()), max_tokens)


def open_run_instructions(
    model: StandinModel,
    opener: Pubkey,
    run: Pubkey,
    *,
    max_tokens: int,
    prompt: str = PROMPT,
    seed: int = 0,
    budget: int,
    rent_lamports: int,
) -> list[Instruction]:
    """One transaction's instructions, which the opener and the run's key both sign."""
    creation = CreateAccountParams(
        from_pubkey=opener,
        to_pubkey=run,
        lamports=rent_lamports + budget,
        space=run_bytes(model, prompt, max_tokens),
        owner=PROGRAM_ID,
    )
    opening = curta.open_run_instruction(
        PROGRAM_ID,
        opener=opener,
        model=model.address,
        run=run,
        metadata=model.metadata,
        max_tokens=max_tokens,
        temperature_q16=0,
        seed=seed,
        budget=budget,
        prompt=prompt,
    )
    return [create_account(creation), opening]


def run_account(
    model: StandinModel,
    opener: Pubkey,
    *,
    max_tokens: int,
    prompt: str = PROMPT,
    seed: int = 0,
    reward: int = REFERENCE_REWARD,
    budget: int | None = None,
    opened_slot: int = 0,
    state: RunState = RunState.RUNNING,
    settled: bool = False,
) -> Account:
    """The account that `open_run` would leave, for placing runs in bulk."""
    if budget is None:
        budget = full_budget(model, prompt, max_tokens, reward)
    text = prompt.encode()
    core = bytearray(run_bytes(model, prompt, max_tokens) - curta.RUN_HEADER_BYTES)
    struct.pack_into("<8s20xI4xI", core, 0, curta.CORE_TAG, len(text), max_tokens)
    write_cursor(model, core, Cursor())
    core[128 : 128 + len(text)] = text

    config = curta.config_address(PROGRAM_ID)
    next_turn_cost = 0 if state is RunState.COMPLETE else turn_cost(reward)
    header = (
        b"".join([curta.RUN_TAG, bytes(opener), bytes(model.address), bytes(config)])
        + struct.pack("<B?HI4xIQ", state, settled, PROTOCOL_SHARE_BPS, max_tokens, len(text), seed)
        + struct.pack("<4Q36x", reward, model.royalty, budget, budget)
        + struct.pack("<I3Q32x", len(core), opened_slot, opened_slot, next_turn_cost)
    )
    empty = exempt_account(header + core)
    return Account(empty.lamports + budget, empty.data, PROGRAM_ID)
