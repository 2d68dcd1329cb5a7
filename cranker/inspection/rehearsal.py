"""The check that a live run's next turn succeeds and pays, in rehearsal and on the node."""

import asyncio

from solders.pubkey import Pubkey

from cranker import curta
from cranker.chain.rpc.node import MAX_ADDRESSES, Node
from cranker.inspection import reads
from cranker.inspection.appraisal import turns_left
from cranker.inspection.findings import Finding, Grade
from cranker.rehearsal.compare import CannotCompare, Comparison, compare_next_turn
from cranker.rehearsal.trials import UNPAID, Trial
from cranker.settings import Settings

_RUNS_TRIED = 3
_COMPARISON_S = 90.0


async def check_rehearsal(node: Node, settings: Settings, payer: Pubkey, fee: int) -> Finding:
    if not settings.rehearsal:
        return Finding(Grade.SKIP, "rehearsal", "CRANKER_REHEARSAL is off")
    finding = Finding(Grade.SKIP, "rehearsal", "no run is live; check again when one is")
    # Anyone may open a broken run, so one that proves nothing is not the last word.
    for address, head in await _candidates(node, settings, fee):
        try:
            async with asyncio.timeout(_COMPARISON_S):
                comparison = await compare_next_turn(
                    node,
                    address,
                    head,
                    program_id=settings.program_id,
                    payer=payer,
                    cache_dir=settings.state_dir / "weights",
                    memory_bytes=settings.rehearsal_memory,
                    cache_bytes=0,  # read the daemon's cache, but leave it as it is
                )
        except (CannotCompare, TimeoutError) as error:
            cause = str(error) or f"it took over {_COMPARISON_S:.0f} s"
            detail = f"run {address} could not be compared: {cause}; check again later"
            finding = Finding(Grade.WARN, "rehearsal", detail)
        else:
            finding = judge(address, comparison)
        if finding.grade is not Grade.WARN:
            break
    return finding


async def _candidates(
    node: Node, settings: Settings, fee: int
) -> list[tuple[Pubkey, curta.RunHead]]:
    """Runs that we would turn come first, and among them those with the least to download."""
    policy = settings.policy()
    heads = await reads.scan_runs(node, settings.program_id, running_only=True)
    live = {address: head for address, head in heads.items() if turns_left(head)}
    skipped = {at: policy.refusal(at, head, fee) is not None for at, head in live.items()}
    addresses = list(dict.fromkeys(live[at].model for at in sorted(live, key=skipped.__getitem__)))
    models = await reads.read_models(node, settings.program_id, addresses[:MAX_ADDRESSES])
    known = [(address, head) for address, head in live.items() if head.model in models]
    known.sort(key=lambda run: (skipped[run[0]], models[run[1].model].weight_bytes))
    return known[:_RUNS_TRIED]


def judge(address: Pubkey, comparison: Comparison) -> Finding:
    turn = f"turn {comparison.turn:,} of run {address}"
    ours, theirs = comparison.rehearsed, comparison.simulated
    if not comparison.agrees:
        grade = Grade.FAIL
        detail = (
            f"{turn} {_result(ours)} in rehearsal, but {_result(theirs)} on the node; "
            "set CRANKER_REHEARSAL=off, and report this"
        )
    elif theirs.error == UNPAID:
        grade, detail = Grade.FAIL, f"{turn} {_result(theirs)}; fund no wallet, and report this"
    elif theirs.error:
        grade = Grade.WARN
        detail = f"{turn} {_result(theirs)}, here and on the node; check again on a sound run"
    else:
        grade = Grade.PASS
        detail = (
            f"{turn} succeeds and pays: {ours.compute_units:,} units rehearsed, "
            f"{theirs.compute_units:,} on the node"
        )
    return Finding(grade, "rehearsal", detail)


def _result(trial: Trial) -> str:
    if trial.error == UNPAID:
        return "succeeds without paying its reward"
    return f"fails with {trial.error}" if trial.error else "succeeds"
