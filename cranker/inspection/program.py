"""The checks of the program, its Config, the wallets, and our assumptions about a turn."""

import asyncio

from solders.pubkey import Pubkey

from cranker import curta
from cranker.chain.errors import ChainError
from cranker.chain.node import MAX_ADDRESSES, Node
from cranker.inspection import reads
from cranker.inspection.findings import Finding, Grade, Topic
from cranker.inspection.forecast import turns_left
from cranker.model.constants import MAX_COMPUTE_UNITS
from cranker.model.fees import price_for
from cranker.model.words import plural
from cranker.rehearsal.compare import CannotCompare, Comparison, compare_next_turn
from cranker.rehearsal.trials import UNPAID, Trial
from cranker.settings import NOT_A_PROGRAM, Settings

_RUNS_TRIED = 3
_COMPARISON_S = 90.0
_UNANSWERED = "mend the endpoints, and check again"


async def check_wallets(node: Node, settings: Settings, wallets: list[Pubkey]) -> Topic:
    try:
        fee = await reads.full_turn_fee_lamports(node, settings.program_id)
        reserve = await node.rent_exempt_lamports(0)
        accounts = (await node.accounts(wallets, length=0, commitment="confirmed")).value
    except ChainError as error:
        return Topic("Wallets", [Finding(Grade.FAIL, "balances", f"{error}; {_UNANSWERED}")])
    findings = []
    for wallet, account in zip(wallets, accounts, strict=True):
        balance = account.lamports if account else 0
        grade, detail = Grade.PASS, f"{balance / 10**9:,.4f} SOL"
        if account and (account.space or account.owner != Pubkey.default()):
            grade, detail = Grade.FAIL, "is no plain wallet, so it cannot pay fees; use another key"
        elif balance < reserve + 2 * fee:
            grade = Grade.WARN if settings.dry_run else Grade.FAIL
            detail = (
                f"holds {balance:,} lamports, but must keep {reserve:,} and pay fees on top; "
                "send it 0.05 SOL"
            )
        findings.append(Finding(grade, str(wallet), detail))
    return Topic("Wallets", findings)


async def check_program(node: Node, settings: Settings, payer: Pubkey) -> Topic:
    findings = []
    program_id, subject = settings.program_id, "program"
    try:
        if not await reads.is_program(node, program_id):
            return Topic("Program", [Finding(Grade.FAIL, subject, NOT_A_PROGRAM)])
        findings.append(Finding(Grade.PASS, subject, f"{program_id} is deployed"))
        subject = "config"
        config = await _read_config(node, program_id)
        rates = f"a new run pays {config.turn_reward:,} lamports a turn"
        findings.append(Finding(Grade.PASS, subject, rates))
        subject = "break-even"
        fee = await reads.full_turn_fee_lamports(node, program_id)
        findings += _break_even(config.turn_reward, fee, settings.min_profit)
        findings += _limits_below(fee, settings)
        subject = "rehearsal"
        findings.append(await _rehearsal(node, settings, payer, fee))
    except ChainError as error:
        findings.append(Finding(Grade.FAIL, subject, f"{error}; {_UNANSWERED}"))
    except curta.DecodeError as error:
        cure = "check that CRANKER_PROGRAM_ID is Curta's address"
        findings.append(Finding(Grade.FAIL, subject, f"{error}; {cure}"))
    return Topic("Program", findings)


async def _read_config(node: Node, program_id: Pubkey) -> curta.Config:
    address = curta.config_address(program_id)
    [account] = (await node.accounts([address], length=curta.CONFIG_BYTES + 1)).value
    if account is None:
        raise curta.DecodeError(f"there is no Config account at {address}")
    return curta.decode_config(account.data, owner=account.owner, program_id=program_id)


def _break_even(reward: int, fee: int, min_profit: int) -> list[Finding]:
    least = f"a reward of {fee:,} lamports; we turn from {fee + min_profit:,}"
    if reward < fee + min_profit:
        advice = "so new runs are skipped; lower CRANKER_MIN_PROFIT, or wait for a higher reward"
        return [Finding(Grade.WARN, "break-even", f"{least}, {advice}")]
    price = f"a price of {price_for(reward - fee, MAX_COMPUTE_UNITS):,} micro-lamports"
    return [
        Finding(Grade.PASS, "break-even", least),
        Finding(Grade.PASS, "break-even", f"{price}, on a new run's full turn"),
    ]


def _limits_below(fee: int, settings: Settings) -> list[Finding]:
    limits = {
        "CRANKER_MAX_LOSS_PER_HOUR": settings.max_loss_per_hour,
        "CRANKER_MAX_LOSS": settings.max_loss,
    }
    effect = f"less than one fee of {fee:,}, so only sponsored runs are turned; raise it"
    return [
        Finding(Grade.WARN, "limits", f"{name} is {plural(lamports, 'lamport')}, {effect}")
        for name, lamports in limits.items()
        if lamports < fee
    ]


async def _rehearsal(node: Node, settings: Settings, payer: Pubkey, fee: int) -> Finding:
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
