"""The checks of the program, its Config, and whether its reward covers the fee."""

from solders.pubkey import Pubkey

from cranker import curta
from cranker.chain.errors import ChainError
from cranker.chain.rpc.node import Node
from cranker.inspection import reads
from cranker.inspection.findings import UNANSWERED, Finding, Grade, Topic
from cranker.inspection.rehearsal import check_rehearsal
from cranker.model.constants import MAX_COMPUTE_UNITS
from cranker.model.fees import price_for
from cranker.model.words import plural
from cranker.settings import NOT_A_PROGRAM, Settings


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
        findings.append(await check_rehearsal(node, settings, payer, fee))
    except ChainError as error:
        findings.append(Finding(Grade.FAIL, subject, f"{error}; {UNANSWERED}"))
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
