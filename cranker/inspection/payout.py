"""The check of the address that payouts go to."""

from solders.pubkey import Pubkey

from cranker.chain.errors import ChainError
from cranker.chain.keys.wallets import read_wallets
from cranker.chain.rpc.node import Node
from cranker.inspection.findings import Finding, Grade, Topic
from cranker.model.constants import LAMPORTS_PER_SOL
from cranker.settings import Settings
from cranker.treasury.withdrawals import own_addresses, payee_fault


async def check_payout(node: Node, settings: Settings, payee: Pubkey) -> Topic:
    grade, detail = await _verdict(node, settings, payee)
    return Topic("Payout", [Finding(grade, str(payee), detail)])


async def _verdict(node: Node, settings: Settings, payee: Pubkey) -> tuple[Grade, str]:
    try:
        [account] = (await node.accounts([payee], length=0, commitment="confirmed")).value
    except ChainError as error:
        return Grade.FAIL, f"{error}; mend the endpoints, and check again"
    if fault := payee_fault(payee, account, own_addresses(read_wallets(settings.keypair).keypairs)):
        return Grade.FAIL, fault
    gets = f"gets what a wallet holds above {settings.working_balance / LAMPORTS_PER_SOL:,g} SOL"
    if account is None:
        # An address has no checksum, so a slip of one letter makes another that nobody owns.
        return Grade.WARN, f"{gets}, but holds nothing yet; make sure of every letter"
    return Grade.PASS, f"{gets}, and holds {account.lamports / LAMPORTS_PER_SOL:,.4f} SOL"
