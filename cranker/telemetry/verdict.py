"""The first line of `cranker status`: whether all is well and, if not, what to do."""

from collections.abc import Mapping, Sequence

from solders.pubkey import Pubkey

from cranker.chain.replies import EndpointView
from cranker.model.constants import ADVISED_FUNDS
from cranker.model.policy import Shard
from cranker.model.reasons import MEANING, Reason
from cranker.model.snapshot import Snapshot
from cranker.model.status import Profit
from cranker.model.words import plural

IF_STOLEN = (
    "These books have no record of sending it. If you sent it, run `cranker acknowledge`. If not, "
    "somebody else has the key: stop the daemon, run `cranker wallet withdraw ADDRESS --all` and "
    "then the same with --empty, and use a new key."
)

_CHECK = "Run `cranker check`."
_NOTABLE_LAMPORTS = 500_000  # above an idle hour's calls, and the lost races of an ordinary start
_HALT_CURES = {
    Reason.HOURLY_LOSS_LIMIT: " Wait, or raise it and run `cranker reload`.",
    Reason.TOTAL_LOSS_LIMIT: " Find the cause in `cranker report` first; then `cranker reload`.",
    Reason.LEDGER: " The log's ledger_unwritable line says why.",
}
# Why runs that might pay go unturned, the most telling first.
_RUN_CURES = {
    **{
        why: _HALT_CURES[why].strip() for why in (Reason.TOTAL_LOSS_LIMIT, Reason.HOURLY_LOSS_LIMIT)
    },
    Reason.STALLED: "Run `cranker check`, and try another provider.",
    Reason.OUTBID: "Raise CRANKER_MAX_PRICE if it is set, or use a nearer endpoint.",
    Reason.PRICE_FLOOR: "Wait, or raise CRANKER_MAX_PRICE if it is set.",
    Reason.SPONSOR_BUDGET: "Wait, or raise it and run `cranker reload`.",
    Reason.WALLET_LOW: f"Send one {ADVISED_FUNDS}; `cranker wallet show` lists them.",
    Reason.BACKED_OFF: "Wait; `cranker report --by run` says more, as may turn_failed log lines.",
    Reason.TOO_COSTLY: "Let it be rehearsed: see CRANKER_REHEARSAL and CRANKER_REHEARSAL_MEMORY.",
}


def verdict(
    snapshot: Snapshot,
    why_unready: Sequence[str],
    endpoints: Sequence[EndpointView],
    last_hour: Profit,
    *,
    dry_run: bool,
    sponsoring: bool = False,
    catching_up: bool = False,
    misquote: str | None = None,
    little_space: str | None = None,
    few_calls: str | None = None,
    unfit: Mapping[Pubkey, str] | None = None,
    shard: Shard | None = None,
) -> tuple[bool, str]:
    runs, halt = snapshot.runs, snapshot.halt
    if halt is Reason.PAUSED:
        return False, "Paused: nothing is sent. Run `cranker resume` to go on."
    unfit = unfit or {}
    left_out = " ".join(f"{account} {fault}." for account, fault in unfit.items())
    # Money sent to a wallet that is left out could never be spent.
    low = next((w for w, view in snapshot.wallets.items() if view.low and w not in unfit), None)
    if left_out and not low and halt is Reason.WALLET_LOW:
        return False, f"Not sending: {left_out} No other wallet can pay a fee; use a new key."
    if halt is Reason.WALLET_LOW:
        return False, f"Not sending: {MEANING[halt]}. Send {low or 'one'} {ADVISED_FUNDS}."
    if halt is Reason.STANDBY and not why_unready:
        return True, f"Standing by: {MEANING[halt]}. This one takes over if work is left undone."
    if halt and halt is not Reason.STANDBY:
        return False, f"Not sending: {MEANING[halt]}.{_HALT_CURES.get(halt, '')}"
    if catching_up and not snapshot.wallets:
        return False, "Not ready: the books are catching up from the chain."
    if why_unready:
        return False, f"Not ready: {why_unready[0]}. If this lasts, run `cranker check`."
    if dry_run:
        would = plural(runs.get(Reason.DRY_RUN, 0), "run")
        return True, f"All is well: this is a dry run, so nothing is sent. It would turn {would}."
    turning = runs.get(None, 0)
    if misquote and (turning or runs.get(Reason.STALLED)):
        return False, f"Not earning: {misquote}. Use another provider."
    for reason, cure in _RUN_CURES.items():
        if runs.get(reason) and not turning:
            count = plural(runs[reason], "run")
            return False, f"Not earning: {count} {reason.value} ({MEANING[reason]}). {cure}"
    if sick := next((each for each in endpoints if not each.healthy), None):
        return False, f"Endpoint {sick.label} is down ({sick.problem}). {_CHECK}"
    if left_out:
        return False, f"Left out: {left_out} Send it nothing, and use a new key."
    if low:
        return False, f"Wallet {low} cannot pay a fee. Send it {ADVISED_FUNDS}."
    if little_space:
        return False, f"Running out of space: {little_space}."
    if few_calls:
        return False, f"Slowed: {few_calls}. The log's call_budget_low line names the opener."
    if turning and not sponsoring and last_hour.profit_after_calls_lamports < -_NOTABLE_LAMPORTS:
        cure = "See `cranker report --by run`; raise CRANKER_MIN_PROFIT, or run `cranker pause`."
        return False, f"Losing money: the last hour cost more than it earned. {cure}"
    if turning:
        return True, f"All is well: turning {plural(turning, 'run')}."
    if runs.get(Reason.UNSETTLED):
        return True, "All is well: waiting for earlier transactions to end, and free a limit."
    if runs.get(Reason.PLANNING) or runs.get(Reason.QUEUED):
        return True, "All is well: working out the next turns."
    sharding = f"CRANKER_SHARD={shard.index}/{shard.count}" if shard else "CRANKER_SHARD"
    excluded = [
        f"{plural(runs[reason], 'run')} {words}"
        for reason, words in (
            (Reason.OTHER_SHARD, f"left to other shards by {sharding}"),
            (Reason.DENIED, "excluded by the allow and deny lists"),
        )
        if runs.get(reason)
    ]
    return True, f"All is well, but idle: {', '.join(excluded) or 'no run is worth turning'}."


def withdrawal_in_words(withdrawn: Mapping[Pubkey, int], payees: Sequence[Pubkey] = ()) -> str:
    amounts = " and ".join(f"{lamports:,} lamports left {w}" for w, lamports in withdrawn.items())
    amounts += f" for {' and '.join(map(str, payees[:3]))}" if payees else ""
    return f"Money was withdrawn: {amounts}." if withdrawn else ""


def with_withdrawal(ok: bool, summary: str, withdrawal: str) -> tuple[bool, str]:
    """A possible theft comes first, since another fault's cure may be to send more money."""
    if not withdrawal:
        return ok, summary
    return False, withdrawal if ok else f"Money was withdrawn (see below). {summary}"
