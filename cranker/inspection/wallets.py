"""The check that each wallet can pay fees."""

from solders.pubkey import Pubkey

from cranker.chain.errors import ChainError
from cranker.chain.node import Node
from cranker.inspection import reads
from cranker.inspection.findings import UNANSWERED, Finding, Grade, Topic
from cranker.model.constants import ADVISED_FUNDS, LAMPORTS_PER_SOL
from cranker.settings import Settings


async def check_wallets(node: Node, settings: Settings, wallets: list[Pubkey]) -> Topic:
    try:
        fee = await reads.full_turn_fee_lamports(node, settings.program_id)
        reserve = await node.rent_exempt_lamports(0)
        accounts = (await node.accounts(wallets, length=0, commitment="confirmed")).value
    except ChainError as error:
        return Topic("Wallets", [Finding(Grade.FAIL, "balances", f"{error}; {UNANSWERED}")])
    findings = []
    for wallet, account in zip(wallets, accounts, strict=True):
        balance = account.lamports if account else 0
        grade, detail = Grade.PASS, f"{balance / LAMPORTS_PER_SOL:,.4f} SOL"
        if account and (account.space or account.owner != Pubkey.default()):
            grade, detail = Grade.FAIL, "is no plain wallet, so it cannot pay fees; use another key"
        elif balance < reserve + 2 * fee:
            grade = Grade.WARN if settings.dry_run else Grade.FAIL
            detail = (
                f"holds {balance:,} lamports, but must keep {reserve:,} and pay fees on top; "
                f"send it {ADVISED_FUNDS}"
            )
        findings.append(Finding(grade, str(wallet), detail))
    return Topic("Wallets", findings)
