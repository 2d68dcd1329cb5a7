"""What a run will cost to open, and the budget that it is likely to need."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from cranker.curta.accounts import Config
from cranker.curta.runs import MAX_PROMPT_BYTES, RunHead, RunState

_MARGIN = Fraction(5, 4)


@dataclass(frozen=True, slots=True)
class Quote:
    """The rent, rates and likely budget of a new run, in lamports."""

    account_bytes: int
    rent: int  # comes back when the run is closed
    turn_reward: int
    royalty: int  # for each token
    protocol_share_bps: int
    budget: int | None  # an estimate; None if no complete run of the model is on the chain


def prompt_length(prompt: str) -> int:
    try:
        length = len(prompt.encode())
    except UnicodeEncodeError:
        raise ValueError("the prompt is not valid UTF-8") from None
    if length > MAX_PROMPT_BYTES:
        raise ValueError(f"a prompt has at most {MAX_PROMPT_BYTES:,} bytes, not {length:,}")
    return length


def estimate_budget(
    runs: Iterable[RunHead], config: Config, royalty: int, prompt_bytes: int, max_tokens: int
) -> int | None:
    """The protocol gives no count of turns, so it is scaled from the model's longest complete run.

    The estimate errs on the high side, since what is left of a budget comes back.
    """
    complete = [run for run in runs if run.state is RunState.COMPLETE and run.generated]
    if not complete:
        return None
    known = max(complete, key=lambda run: (run.generated, -run.prompt_length))
    # A prompt takes between no position and one for each of its bytes.
    scale = max(
        Fraction(max_tokens, known.generated),
        Fraction(prompt_bytes + max_tokens, known.prompt_length + known.generated),
    )
    turns = math.ceil(known.turns * scale * _MARGIN)
    charges = turns * config.turn_reward + max_tokens * royalty
    return charges + math.ceil(Fraction(charges * config.protocol_share_bps, 10_000))
