"""Estimates from a run's head how many turns it has left."""

from cranker.curta import RunHead, RunState
from cranker.curta.runs import least_turn_cost


def turns_left(head: RunHead) -> int:
    """An estimate that errs high: only rehearsal knows how many turns a token takes.

    It is what the budget can pay for or, if fewer, what the pace of the tokens so far implies.
    """
    if head.state is not RunState.RUNNING or head.budget_remaining < head.next_turn_cost:
        return 0
    least_cost = least_turn_cost(head.turn_reward, head.protocol_share_bps)
    estimates = [head.budget_remaining // least_cost] if least_cost else []
    if head.generated:
        estimates.append(head.turns * head.max_tokens // head.generated - head.turns)
    return max(1, min(estimates, default=1))
