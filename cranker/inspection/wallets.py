"""The checks that each wallet can pay fees, and of the address that payouts go to."""

from solders.pubkey import Pubkey

from cranker.chain.accounts import payer_fault
from cranker.chain.errors import ChainError
from cranker.chain.keys.fuses import fuse_keys
from cranker.chain.keys.wallets import read_wallets
from cranker.chain.rpc.node import Node
from cranker.inspection import reads
from cranker.inspection.findings import UNANSWERED, Finding, Grade, Topic
from cranker.model.constants import ADVISED_FUNDS, LAMPORTS_PER_SOL
from cranker.settings import Settings
from cranker.treasury.withdrawals import own_addresses, payee_fault


async def check_wallets(node: Node, settings: Settings, wallets: list[Pubkey]) -> Topic:
    fuses = [fuse.pubkey() for key in settings.wallets() for fuse in fuse_keys(key)]
    try:
        fee = await reads.full_turn_fee_lamports(node, settings.program_id)
        reserve = await node.rent_exempt_lamports(0)
        accounts = (await node.accounts(wallets, length=0, commitment="confirmed")).value
        of_fuses = (await node.accounts(fuses, length=0, commitment="confirmed")).value
    except ChainError as error:
        return Topic("Wallets", [Finding(Grade.FAIL, "balances", f"{error}; {UNANSWERED}")])
    findings = []
    for wallet, account in zip(wallets, accounts, strict=True):
        balance = account.lamports if account else 0
        grade, detail = Grade.PASS, f"{balance / LAMPORTS_PER_SOL:,.4f} SOL"
        if fault := payer_fault(account):
            grade, detail = Grade.FAIL, f"is no plain wallet: it {fault}; use another key"
        elif balance < reserve + 2 * fee:
            grade = Grade.WARN if settings.dry_run else Grade.FAIL
            detail = (
                f"holds {balance:,} lamports, but must keep {reserve:,} and pay fees on top; "
                f"send it {ADVISED_FUNDS}"
            )
        findings.append(Finding(grade, str(wallet), detail))
    for fuse, account in zip(fuses, of_fuses, strict=True):
        if fault := payer_fault(account):
            findings.append(Finding(Grade.WARN, str(fuse), f"is a fuse that {fault}"))
    return Topic("Wallets", findings)


async def check_payout(node: Node, settings: Settings, payee: Pubkey) -> Topic:
    grade, detail = await _payee_grade(node, settings, payee)
    return Topic("Payout", [Finding(grade, str(payee), detail)])


async def _payee_grade(node: Node, settings: Settings, payee: Pubkey) -> tuple[Grade, str]:
    try:
        [account] = (await node.accounts([payee], length=0, commitment="confirmed")).value
    except ChainError as error:
        return Grade.FAIL, f"{error}; {UNANSWERED}"
    if fault := payee_fault(payee, account, own_addresses(read_wallets(settings.keypair).keypairs)):
        return Grade.FAIL, fault
    gets = f"gets what a wallet holds above {settings.working_balance / LAMPORTS_PER_SOL:,g} SOL"
    if account is None:
        # An address has no checksum, so a slip of one letter makes another that nobody owns.
        return Grade.WARN, f"{gets}, but holds nothing yet; make sure of every letter"
    return Grade.PASS, f"{gets}, and holds {account.lamports / LAMPORTS_PER_SOL:,.4f} SOL"
