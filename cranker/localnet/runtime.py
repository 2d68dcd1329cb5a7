"""Executes a transaction on any view of the accounts, and commits nothing.

LiteSVM only runs the instructions. The checks that a bank makes first, the fee and the
loaded-data limit are applied here.
"""

import json
from collections import OrderedDict

from msgspec import Struct, field
from solders.account import Account
from solders.clock import Clock
from solders.litesvm import LiteSVM
from solders.message import MessageV1
from solders.pubkey import Pubkey
from solders.rent import Rent
from solders.system_program import ID as SYSTEM_PROGRAM
from solders.transaction_metadata import FailedTransactionMetadata, TransactionMetadata

from cranker.localnet.accounts import (
    RENT_LAMPORTS_PER_BYTE,
    Lookup,
    Stored,
    Writes,
    rent_exempt_lamports,
)
from cranker.localnet.transactions import Parsed, TransactionError

SYSVAR_OWNER = Pubkey.from_string("Sysvar1111111111111111111111111111111111111")
_NATIVE_LOADER = Pubkey.from_string("NativeLoader1111111111111111111111111111111")
_UPGRADEABLE_LOADER = Pubkey.from_string("BPFLoaderUpgradeab1e11111111111111111111111")
_LOADER_V2 = Pubkey.from_string("BPFLoader2111111111111111111111111111111111")
_ACCOUNT_OVERHEAD_BYTES = 64
_MAX_HELD_BYTES = 64 * 1024 * 1024
_MAX_HELD_ACCOUNTS = 2_048


class Execution(Struct, frozen=True):
    error: TransactionError | None
    fee_lamports: int | None = None  # None: it cannot enter a block, and costs nothing
    writes: Writes = field(default_factory=dict)
    loaded_bytes: int = 0
    meta: TransactionMetadata | None = None  # None: no instruction ran

    @property
    def units(self) -> int:
        return self.meta.compute_units_consumed() if self.meta else 0


class Runtime:
    def __init__(self) -> None:
        svm = LiteSVM().with_sigverify(False).with_blockhash_check(False)
        self._svm = svm.with_transaction_history(0)
        self._rent_per_byte = RENT_LAMPORTS_PER_BYTE
        self._svm.set_rent(Rent.with_lamports_per_byte(self._rent_per_byte))
        self.builtins = {
            address: Stored.of(account)
            for owner in (_NATIVE_LOADER, SYSVAR_OWNER, _LOADER_V2)
            for address, account in self._svm.get_program_accounts(owner)
        }
        self._held: OrderedDict[Pubkey, Stored] = OrderedDict()
        self._held_bytes = 0
        self._deployed: dict[Pubkey, Stored] = {}

    def execute(
        self,
        parsed: Parsed,
        lookup: Lookup,
        clock: Clock,
        resource_fee: int,
        rent_per_byte: int = RENT_LAMPORTS_PER_BYTE,
    ) -> Execution:
        if len(set(parsed.keys)) < len(parsed.keys):
            return Execution("AccountLoadedTwice")
        if parsed.terms.error:
            return Execution(parsed.terms.error)
        accounts = {key: lookup(key) for key in parsed.keys}
        fee = parsed.terms.fee_lamports(resource_fee)
        payer = accounts[parsed.payer]
        refusal = payer_refusal(payer, fee, rent_per_byte)
        if refusal or payer is None:
            return Execution(refusal)
        fee_only: Writes = {parsed.payer: debited(payer, fee)}

        code = {key: _program_data(account, lookup) for key, account in accounts.items()}
        loaded = accounts | dict(pair for pair in code.values() if pair)
        loaded_bytes = sum(each.size + _ACCOUNT_OVERHEAD_BYTES for each in loaded.values() if each)
        if loaded_bytes > parsed.terms.loaded_limit_bytes:
            limit = parsed.terms.loaded_limit_bytes
            return Execution("MaxLoadedAccountsDataSizeExceeded", fee, fee_only, limit)
        if any(accounts[call.program] is None for call in parsed.calls):
            return Execution("ProgramAccountNotFound", fee, fee_only)
        for index, call in enumerate(parsed.calls):
            # A program cannot run for the rest of the slot in which it was upgraded.
            if (pair := code[call.program]) and _deployed_slot(pair[1]) == clock.slot:
                unusable = {"InstructionError": [index, "UnsupportedProgramId"]}
                return Execution(unusable, fee, fee_only, loaded_bytes)

        # Settled first, so that the instructions see what the real fee leaves.
        if difference := fee - _litesvm_fee(parsed):
            accounts[parsed.payer] = payer.credited(-difference)
        for key, account in accounts.items():
            if account and (pair := code[key]):
                self._deploy(key, account, *pair)
            elif key not in self.builtins:
                self._hold(key, account)
        self._svm.set_clock(clock)
        if rent_per_byte != self._rent_per_byte:
            self._rent_per_byte = rent_per_byte
            self._svm.set_rent(Rent.with_lamports_per_byte(rent_per_byte))
        try:
            result = self._svm.simulate_transaction(parsed.transaction)
        except BaseException as error:
            # A Rust panic has no importable type. One odd transaction must not end the cluster.
            if type(error).__name__ != "PanicException":
                raise
            return Execution("SanitizeFailure")
        self._evict()
        meta = result.meta()
        if isinstance(result, FailedTransactionMetadata):
            return Execution(json.loads(result.to_json())["err"], fee, fee_only, loaded_bytes, meta)
        writes: Writes = {
            key: Stored.of(account, accounts[key]) if account.lamports else None
            for key, account in result.post_accounts()
            if key in parsed.writable
        }
        return Execution(None, fee, writes, loaded_bytes, meta)

    def _deploy(self, address: Pubkey, program: Stored, data_address: Pubkey, data: Stored) -> None:
        if self._deployed.get(address) is data:
            return
        # LiteSVM hides a program from every slot before the one in which it was loaded.
        self._svm.warp_to_slot(0)
        self._svm.set_account(data_address, data.account())
        self._svm.set_account(address, program.account())
        self._deployed[address] = data

    def _hold(self, address: Pubkey, account: Stored | None) -> None:
        held = self._held.pop(address, None)
        if held is not account:
            self._svm.set_account(address, account.account() if account else Account.default())
        self._held_bytes += (account.size if account else 0) - (held.size if held else 0)
        if account:
            self._held[address] = account

    def _evict(self) -> None:
        while self._held_bytes > _MAX_HELD_BYTES or len(self._held) > _MAX_HELD_ACCOUNTS:
            self._hold(next(iter(self._held)), None)


def debited(account: Stored, lamports: int) -> Stored | None:
    return account.credited(-lamports) if account.lamports > lamports else None


def payer_refusal(
    payer: Stored | None, fee_lamports: int, rent_per_byte: int
) -> TransactionError | None:
    """Why a transaction is dropped, free, on arrival or before its first instruction."""
    if payer is None:
        return "AccountNotFound"
    if payer.owner != SYSTEM_PROGRAM or payer.size:
        return "InvalidAccountForFee"
    if payer.lamports < fee_lamports:
        return "InsufficientFundsForFee"
    return payer_rent_error(payer.lamports - fee_lamports, rent_per_byte)


def payer_rent_error(left_lamports: int, rent_per_byte: int) -> TransactionError | None:
    if 0 < left_lamports < rent_exempt_lamports(0, rent_per_byte):
        return {"InsufficientFundsForRent": {"account_index": 0}}
    return None


def _litesvm_fee(parsed: Parsed) -> int:
    """It knows no resource fee, nor the priority fee of a version 1 message."""
    terms, is_v1 = parsed.terms, isinstance(parsed.transaction.message, MessageV1)
    return terms.fee_lamports() - is_v1 * terms.priority_lamports


def _deployed_slot(program_data: Stored) -> int:
    return int.from_bytes(program_data.read(4, 8), "little")


def _program_data(account: Stored | None, lookup: Lookup) -> tuple[Pubkey, Stored] | None:
    if account is None or not account.executable or account.owner != _UPGRADEABLE_LOADER:
        return None
    address = Pubkey(account.read(4, 32))
    data = lookup(address)
    return (address, data) if data else None
