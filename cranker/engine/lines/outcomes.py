"""Classifies a failed turn by who took it and when, which its error code does not show."""

from cranker.curta import ProgramError
from cranker.engine.runs.history import Circumstances
from cranker.model.records import Outcome

# What a turn in its right place fails with. An error that we cannot read proves nothing.
_OWN_FAULTS = frozenset(
    {ProgramError.INVALID_WEIGHTS, ProgramError.INSUFFICIENT_BUDGET, ProgramError.CORE_ERROR}
)


def surely_early(turn: int, seen: Circumstances) -> bool:
    return seen.turns_after is not None and seen.turns_after < turn and not seen.stopped


def classify(
    turn: int, slot: int, code: int | None, seen: Circumstances, early_codes: frozenset[int]
) -> Outcome:
    """`early_codes` are those that this program has been seen to give a turn that came too soon."""
    if seen.our_win_slot is not None:
        return Outcome.DUPLICATE if seen.our_win_slot <= slot else Outcome.EARLY
    own_fault = code in _OWN_FAULTS - early_codes
    if seen.turns_after is None:
        # Statuses can run ahead of the heads. With no sign of a rival, none is invented.
        beyond_head = seen.turns_before is not None and seen.turns_before < turn
        said_early = code in early_codes - {ProgramError.STALE_TURN}  # that head's fork has died
        if (beyond_head or said_early) and not (seen.contested or own_fault):
            return Outcome.EARLY
        return Outcome.LOST if code == ProgramError.STALE_TURN else Outcome.FAILED
    if seen.turns_after > turn:
        return Outcome.LOST
    if seen.stopped:
        return Outcome.FAILED
    if surely_early(turn, seen):
        return Outcome.EARLY
    if seen.turns_before == turn:
        return Outcome.FAILED
    # The turn ahead landed in the same slot, before ours or after it.
    return Outcome.FAILED if own_fault else Outcome.EARLY
