"""What a wallet can send to an outside address, and the signed transaction that sends it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from math import ceil

from solders.hash import Hash
from solders.keypair import Keypair
from solders.message import Message
from solders.pubkey import Pubkey
from solders.signature import Signature
from solders.system_program import ID as SYSTEM_PROGRAM
from solders.transaction import Transaction

from cranker.chain.accounts import payer_fault
from cranker.chain.keys.fuses import FUSES_PER_WALLET, fuse_keys
from cranker.chain.replies import Account, Blockhash
from cranker.chain.rpc.node import Node
from cranker.treasury.transfers import FUSES_PER_SWEEP, TreasuryError, transfer_message

_SWEEP_SIGNATURES = FUSES_PER_WALLET + ceil(FUSES_PER_WALLET / FUSES_PER_SWEEP)


@dataclass(frozen=True, slots=True)
class Quote:
    """The balances, rent and fee that a withdrawal depends on, at one confirmed slot."""

    wallet: Pubkey
    payee: Pubkey
    slot: int
    balance_lamports: int
    payee_lamports: int
    rent_lamports: int
    fee_lamports: int
    blockhash: Blockhash

    @property
    def reserve_lamports(self) -> int:
        """What a wallet keeps so that its fuses can still be swept."""
        return self.rent_lamports + _SWEEP_SIGNATURES * self.fee_lamports

    def spare_lamports(self, kept_lamports: int) -> int:
        return max(0, self.balance_lamports - self.fee_lamports - kept_lamports)

    def check(self, lamports: int, kept_lamports: int) -> None:
        if lamports > (spare := self.spare_lamports(kept_lamports)):
            raise TreasuryError(
                f"{self.wallet} can spare {spare:,} lamports: it holds {self.balance_lamports:,}, "
                f"pays a fee, and keeps {kept_lamports:,} for its rent and a sweep"
            )
        if self.payee_lamports + lamports < self.rent_lamports:
            raise TreasuryError(
                f"{self.payee} must end with at least {self.rent_lamports:,} lamports to be "
                f"exempt from rent, and {lamports:,} are too few"
            )


@dataclass(frozen=True, slots=True)
class Slip:
    """A signed withdrawal, in a form that can be handed to a daemon. Only the key can make one."""

    wallet: str
    payee: str
    lamports: int
    fee_lamports: int
    balance_slot: int  # where the balance that it was worked out from was read
    blockhash: str
    blockhash_slot: int
    last_valid_height: int
    signature: str = ""
    least_left_lamports: int = 0  # if set, it fails unless the wallet still holds this afterwards

    @property
    def payee_address(self) -> Pubkey:
        return Pubkey.from_string(self.payee)

    def message(self) -> Message:
        wallet = Pubkey.from_string(self.wallet)
        amounts = self.lamports, self.least_left_lamports
        return _message(wallet, self.payee_address, *amounts, Hash.from_string(self.blockhash))

    def transaction(self) -> Transaction:
        signed = Transaction.populate(self.message(), [Signature.from_string(self.signature)])
        if not all(signed.verify_with_results()):
            raise TreasuryError("the withdrawal does not bear its wallet's signature")
        return signed


def _message(
    wallet: Pubkey, payee: Pubkey, lamports: int, least_left_lamports: int, blockhash: Hash
) -> Message:
    # A transfer to itself moves nothing, but fails if the wallet lacks the amount.
    guard = [(wallet, wallet, least_left_lamports)] if least_left_lamports else []
    return transfer_message(wallet, [(wallet, payee, lamports), *guard], blockhash)


def own_addresses(wallets: Iterable[Keypair]) -> set[Pubkey]:
    return {key.pubkey() for wallet in wallets for key in (wallet, *fuse_keys(wallet))}


def payee_fault(payee: Pubkey, account: Account | None, ours: Collection[Pubkey]) -> str | None:
    if payee in ours:
        return "is one of this cranker's own wallets or fuses; give an address whose key it lacks"
    if payee == SYSTEM_PROGRAM or (account and account.owner != SYSTEM_PROGRAM):
        return "belongs to a program, where SOL could be lost for good; give a wallet's address"
    return None


async def quote(
    node: Node,
    wallet: Keypair,
    payee: Pubkey,
    min_slot: int | None = None,
    *,
    guarded: bool = False,
) -> Quote:
    address = wallet.pubkey()
    read = await node.accounts(
        [address, payee], length=0, commitment="confirmed", min_slot=min_slot
    )
    own, theirs = read.value
    if fault := payer_fault(own):
        raise TreasuryError(f"{address} {fault}; choose another wallet with --from")
    if fault := payee_fault(payee, theirs, own_addresses([wallet])):
        raise TreasuryError(f"{payee} {fault}")
    recent = await node.latest_blockhash()
    return Quote(
        wallet=address,
        payee=payee,
        slot=read.slot,
        balance_lamports=own.lamports if own else 0,
        payee_lamports=theirs.lamports if theirs else 0,
        rent_lamports=await node.rent_exempt_lamports(0),
        fee_lamports=await node.fee_for(_message(address, payee, 1, int(guarded), recent.hash)),
        blockhash=recent,
    )


def sign(wallet: Keypair, terms: Quote, lamports: int, least_left_lamports: int = 0) -> Slip:
    slip = Slip(
        wallet=str(terms.wallet),
        payee=str(terms.payee),
        lamports=lamports,
        fee_lamports=terms.fee_lamports,
        balance_slot=terms.slot,
        blockhash=str(terms.blockhash.hash),
        blockhash_slot=terms.blockhash.slot,
        last_valid_height=terms.blockhash.last_valid_height,
        least_left_lamports=least_left_lamports,
    )
    return replace(slip, signature=str(wallet.sign_message(bytes(slip.message()))))
