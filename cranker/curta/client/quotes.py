"""What a run will cost to open, and the budget that it is likely to need."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from cranker.curta.accounts import Config
from cranker.curta.runs import MAX_PROMPT_BYTES, RunHead

_Q16 = 65_536
_MARGIN = Fraction(5, 4)


@dataclass(frozen=True, slots=True)
class Quote:
    """The rent, rates and likely budget of a new run, in lamports."""

    account_bytes: int
    rent: int  # comes back when the run is closed
    turn_reward: int
    royalty: int  # for each token
    protocol_share_bps: int
    budget: int | None  # exact if there is a `cost`, else an estimate; None if nothing shows it
    # Of a rehearsal to its end:
    cost: int | None = None  # what it takes from its budget
    turns: int | None = None
    tokens: int | None = None
    unrehearsed: str = ""  # why there was none


def q16(temperature: float) -> int:
    if not (math.isfinite(temperature) and 0 <= round(temperature * _Q16) < 2**32):
        raise ValueError(f"a temperature is at least 0 and below {_Q16:,}, not {temperature}")
    return round(temperature * _Q16)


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
    """Scaled from the one of these runs that has made most tokens.

    The estimate errs on the high side, since what is left of a budget comes back.
    """
    known = max(runs, key=lambda run: (run.generated, -run.prompt_length), default=None)
    if not (known and known.generated):
        return None
    # A prompt takes between no position and one for each of its bytes.
    scale = max(
        Fraction(max_tokens, known.generated),
        Fraction(prompt_bytes + max_tokens, known.prompt_length + known.generated),
    )
    turns = math.ceil(known.turns * scale * _MARGIN)
    charges = turns * config.turn_reward + max_tokens * royalty
    return charges + math.ceil(Fraction(charges * config.protocol_share_bps, 10_000))
