"""What `cranker runs` prints, for people and for scripts."""

import json
import shutil
import sys
import textwrap
from collections import Counter

from cranker.cli.printing import columns
from cranker.inspection.appraisal import Appraisal, Detail, Listing
from cranker.model.reasons import MEANING
from cranker.model.words import plural
from cranker.telemetry.text import inert

_SHORT_ADDRESS = 12
_ELIGIBLE = "eligible"
_ELIGIBLE_MEANS = "nothing in its head or our settings rules it out"
_SPONSORED_MEANS = "it is turned first, even at a loss, within the sponsor budget"
_ESTIMATE = (
    "Amounts are lamports. Expected profit is the reward less a fee of at most {fee:,}, times the "
    "turns left, as if we won them all. Only rehearsal knows the turns left: they are estimated, "
    "on the high side, from the budget and the tokens so far."
)


def listing_json(listing: Listing) -> str:
    runs = [_fields(run) for run in listing.runs]
    return json.dumps({"fee_lamports": listing.fee_lamports, "runs": runs}, indent=2)


def detail_json(detail: Detail) -> str:
    fields = _fields(detail.appraisal) | {
        "model_name": detail.model_name,
        "prompt": detail.run.prompt,
        "text": detail.run.text,
        "tokens": detail.run.tokens,
    }
    # JSON leaves this one control character as it is.
    return json.dumps(fields, indent=2).replace("\x7f", "\\u007f")


def _fields(run: Appraisal) -> dict[str, object]:
    head = run.head
    return {
        "address": str(run.address),
        "state": head.state.name.lower(),
        "reason": run.reason,
        "sponsored": run.sponsored,
        "settled": head.settled,
        "model": str(head.model),
        "opener": str(head.opener),
        "opened_slot": head.opened_slot,
        "last_slot": head.last_slot,
        "turns": head.turns,
        "generated": head.generated,
        "max_tokens": head.max_tokens,
        "reward_lamports": head.turn_reward,
        "budget_remaining_lamports": head.budget_remaining,
        "next_turn_cost_lamports": head.next_turn_cost,
        "fee_lamports": run.fee_lamports,
        "turn_profit_lamports": run.turn_profit_lamports,
        "estimated_turns_left": run.turns_left,
        "expected_profit_lamports": run.expected_lamports,
    }


def listing_text(listing: Listing, limit: int | None) -> str:
    if not listing.runs:
        return "The program has no runs."
    shown = listing.runs[:limit]
    table = _table(shown, address_chars=None)
    if sys.stdout.isatty() and max(map(len, table.splitlines())) > _terminal_width():
        table = _table(shown, _SHORT_ADDRESS)
    if hidden := len(listing.runs) - len(shown):
        table += f"\n...and {hidden:,} more, which --all lists."
    counts = Counter((_verdict(run), _meaning(run)) for run in listing.runs)
    legend = [(f"{count:,}", verdict, meaning) for (verdict, meaning), count in counts.items()]
    return "\n\n".join([table, columns(legend, "><<"), _estimate(listing.fee_lamports)])


def _table(runs: list[Appraisal], address_chars: int | None) -> str:
    rows = [("Run", "State", "Tokens", "Turns", "Reward", "Expected", "Verdict")]
    rows += [
        (
            str(run.address)[:address_chars],
            run.head.state.name.lower(),
            f"{run.head.generated}/{run.head.max_tokens}",
            f"{run.head.turns:,}",
            f"{run.head.turn_reward:,}",
            "-" if run.reason else f"{run.expected_lamports:,}",
            _verdict(run),
        )
        for run in runs
    ]
    return columns(rows, "<<>>>><")


def detail_text(detail: Detail) -> str:
    run, head = detail.appraisal, detail.appraisal.head
    rows = [
        ("Run", str(run.address)),
        ("Model", f"{head.model} {inert(detail.model_name)}"),
        ("Opener", str(head.opener)),
        ("State", head.state.name.lower() + ", settled" * head.settled),
        ("Verdict", f"{_verdict(run)}: {_meaning(run)}"),
        ("Progress", f"{head.generated} of {head.max_tokens} tokens, {plural(head.turns, 'turn')}"),
        ("Slots", f"opened in {head.opened_slot:,}, last moved in {head.last_slot:,}"),
        ("Budget", f"{head.budget_remaining:,} left; the next turn takes {head.next_turn_cost:,}"),
        ("Reward", f"{head.turn_reward:,} a turn, or {run.turn_profit_lamports:,} after the fee"),
    ]
    if run.reason is None:
        turns = plural(run.turns_left, "turn")
        rows.append(("Expected", f"{run.expected_lamports:,}, from about {turns}"))
    story = [f"Prompt\n{_quoted(detail.run.prompt)}", f"Text so far\n{_quoted(detail.run.text)}"]
    return "\n\n".join([columns(rows, "<<"), *story, _estimate(run.fee_lamports)])


def _quoted(text: str) -> str:
    """Behind a margin, so that a stranger's lines cannot pass for ours."""
    width = max(20, _terminal_width() - 4)
    lines = [textwrap.wrap(inert(line), width) or [""] for line in text.split("\n")]
    return "\n".join(f"  | {part}".rstrip() for line in lines for part in line)


def _verdict(run: Appraisal) -> str:
    return run.reason or ("sponsored" if run.sponsored else _ELIGIBLE)


def _meaning(run: Appraisal) -> str:
    if run.reason:
        return MEANING[run.reason]
    return _SPONSORED_MEANS if run.sponsored else _ELIGIBLE_MEANS


def _estimate(fee_lamports: int) -> str:
    return textwrap.fill(_ESTIMATE.format(fee=fee_lamports), 80)


def _terminal_width() -> int:
    return shutil.get_terminal_size().columns
