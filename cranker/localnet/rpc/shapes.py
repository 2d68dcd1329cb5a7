"""Accounts and transactions as JSON."""

import base64
import re
from dataclasses import dataclass
from typing import Any, Self

import base58
from solders.instruction import CompiledInstruction
from solders.message import MessageV0, MessageV1
from solders.transaction import VersionedTransaction
from solders.transaction_metadata import TransactionMetadata

from cranker.localnet.accounts import Stored
from cranker.localnet.blocks import Landed
from cranker.localnet.rpc.params import Json, Refusal, choice, option, typed
from cranker.localnet.transactions import TransactionError

NO_LOADED_ADDRESSES: Json = {"writable": [], "readonly": []}
_ENCODINGS = ("binary", "base58", "base64", "jsonParsed", "base64+zstd")
_MAX_BASE58_BYTES = 128
_RENT_EXEMPT_EPOCH = 2**64 - 1
_SENTENCES = {
    "AccountNotFound": "Attempt to debit an account but found no record of a prior credit.",
    "AlreadyProcessed": "This transaction has already been processed",
    "ProgramAccountNotFound": "Attempt to load a program that does not exist",
    "SignatureFailure": "Transaction did not pass signature verification",
}


@dataclass(frozen=True, slots=True)
class AccountFormat:
    encoding: str
    offset: int = 0
    length: int | None = None

    @classmethod
    def read(cls, config: Json, default: str = "binary") -> Self:
        encoding = choice(config, "encoding", default, _ENCODINGS)
        if config.get("dataSlice") is None:
            return cls(encoding)
        part: Json = option(config, "dataSlice", {})
        return cls(encoding, typed(part.get("offset"), int), typed(part.get("length"), int))

    def show(self, account: Stored | None, *, may_refuse: bool = True) -> Json | None:
        if account is None:
            return None
        raw = account.read(self.offset, self.length)
        data: str | list[str]
        if self.encoding in ("binary", "base58"):
            fits = len(raw) <= _MAX_BASE58_BYTES
            if not fits and may_refuse:
                limit = f"should be less than {_MAX_BASE58_BYTES} bytes"
                raise Refusal(
                    -32600, f"Encoded binary (base 58) data {limit}, please use Base64 encoding."
                )
            text = (
                base58.b58encode(raw).decode()
                if fits
                else "error: data too large for bs58 encoding"
            )
            data = text if self.encoding == "binary" else [text, "base58"]
        else:
            # A validator also falls back to base64 when it cannot parse or compress.
            data = [base64.b64encode(raw).decode(), "base64"]
        return {
            "lamports": account.lamports,
            "data": data,
            "owner": str(account.owner),
            "executable": account.executable,
            "rentEpoch": _RENT_EXEMPT_EPOCH,
            "space": account.size,
        }


def status(error: TransactionError | None) -> Json:
    return {"Err": error} if error else {"Ok": None}


def sentence(error: TransactionError) -> str:
    if isinstance(error, str):
        return _SENTENCES.get(error) or re.sub(r"(?<=.)([A-Z])", r" \1", error).capitalize()
    [(name, detail)] = error.items()
    if name == "InstructionError":
        return f"Error processing Instruction {detail[0]}: {sentence(detail[1])}"
    return f"custom program error: {detail:#x}" if name == "Custom" else sentence(name)


def return_data(meta: TransactionMetadata | None) -> Json | None:
    if meta is None or not (returned := meta.return_data()).data:
        return None
    encoded = base64.b64encode(returned.data).decode()
    return {"programId": str(returned.program_id), "data": [encoded, "base64"]}


def inner_instructions(meta: TransactionMetadata) -> list[Json]:
    return [
        {
            "index": index,
            "instructions": [_instruction(i.instruction(), i.stack_height()) for i in inner],
        }
        for index, inner in enumerate(meta.inner_instructions())
        if inner
    ]


def landed_transaction(landed: Landed, encoding: str, max_version: int | None) -> Json:
    transaction = VersionedTransaction.from_bytes(landed.wire)
    version = transaction.version()
    if isinstance(version, int) and (max_version is None or version > max_version):
        raise Refusal(
            -32015,
            f"Transaction version ({version}) is not supported by the requesting client. Please "
            "try the request again with the following configuration parameter: "
            f'"maxSupportedTransactionVersion": {version}',
        )
    ran = landed.meta
    meta: Json = {
        "err": landed.error,
        "status": status(landed.error),
        "fee": landed.fee_lamports,
        "preBalances": landed.balances_before,
        "postBalances": landed.balances_after,
        "innerInstructions": inner_instructions(ran) if ran else None,
        "logMessages": ran.logs() if ran else None,
        "preTokenBalances": [],
        "postTokenBalances": [],
        "rewards": [],
        "loadedAddresses": NO_LOADED_ADDRESSES,
        "computeUnitsConsumed": ran.compute_units_consumed() if ran else 0,
        "costUnits": landed.cost,
    }
    if returned := return_data(ran):
        meta["returnData"] = returned
    shown: Json = {
        "slot": landed.slot,
        "transaction": _transaction(transaction, encoding),
        "meta": meta,
        "blockTime": landed.unix_time,
        "transactionIndex": landed.index,
    }
    if max_version is not None:
        shown["version"] = version if isinstance(version, int) else "legacy"
    return shown


def _transaction(transaction: VersionedTransaction, encoding: str) -> Any:
    if encoding == "base64":
        return [base64.b64encode(bytes(transaction)).decode(), encoding]
    if encoding != "json":
        text = base58.b58encode(bytes(transaction)).decode()
        return text if encoding == "binary" else [text, encoding]
    message = transaction.message
    shown: Json = {
        "header": {
            "numRequiredSignatures": message.header.num_required_signatures,
            "numReadonlySignedAccounts": message.header.num_readonly_signed_accounts,
            "numReadonlyUnsignedAccounts": message.header.num_readonly_unsigned_accounts,
        },
        "accountKeys": [str(key) for key in message.account_keys],
        "recentBlockhash": str(message.recent_blockhash),
        "instructions": [_instruction(each, 1) for each in message.instructions],
    }
    if isinstance(message, MessageV0):
        shown["addressTableLookups"] = []
    if isinstance(message, MessageV1):
        shown["transactionConfig"] = {
            "priorityFee": message.config.priority_fee,
            "computeUnitLimit": message.config.compute_unit_limit,
            "loadedAccountsDataSizeLimit": message.config.loaded_accounts_data_size_limit,
            "heapSize": message.config.heap_size,
        }
    return {"signatures": [str(each) for each in transaction.signatures], "message": shown}


def _instruction(instruction: CompiledInstruction, stack_height: int | None) -> Json:
    return {
        "programIdIndex": instruction.program_id_index,
        "accounts": list(instruction.accounts),
        "data": base58.b58encode(instruction.data).decode(),
        "stackHeight": stack_height,
    }
