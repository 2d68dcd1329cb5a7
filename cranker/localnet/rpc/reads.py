"""The methods that read accounts, slots, blockhashes and fees."""

from collections.abc import Callable
from typing import Any

import msgspec
from solders.hash import Hash
from solders.message import from_bytes_versioned

from cranker.localnet.accounts import Stored, rent_exempt_lamports
from cranker.localnet.blocks import Block
from cranker.localnet.rpc import params as read
from cranker.localnet.rpc.node import VERSION, Node, encode_body, in_context
from cranker.localnet.rpc.params import Json, invalid
from cranker.localnet.rpc.shapes import AccountFormat
from cranker.localnet.transactions import Unsanitary, terms_of

Method = Callable[[Node, list[Any]], Any]

_MAX_ACCOUNTS = 100
_MAX_FEE_ADDRESSES = 128


def account_info(node: Node, params: list[Any]) -> Json:
    address, config = read.pubkey(read.required(params, str)), read.config_at(params, 1)
    view = node.view(config)
    return in_context(view, AccountFormat.read(config).show(view.account(address)))


def multiple_accounts(node: Node, params: list[Any]) -> Json:
    addresses = map(read.pubkey, read.at_most(read.required(params, list), _MAX_ACCOUNTS))
    config = read.config_at(params, 1)
    view, form = node.view(config), AccountFormat.read(config, "base64")
    return in_context(view, [form.show(view.account(address)) for address in addresses])


def program_accounts(node: Node, params: list[Any]) -> Any:
    program, config = read.pubkey(read.required(params, str)), read.config_at(params, 1)
    view, form, matches = node.view(config), AccountFormat.read(config), read.account_filter(config)
    # Runs placed in bulk are one object at many addresses, and are encoded once.
    shown: dict[Stored | None, str] = {None: ""}
    entries = []
    for address, account in view.accounts().items():
        if account and account not in shown:
            wanted = account.owner == program and matches(account)
            shown[account] = encode_body(form.show(account)) if wanted else ""
        if shown[account]:
            entries.append(f'{{"pubkey":"{address}","account":{shown[account]}}}')
    found = msgspec.Raw(f"[{','.join(entries)}]")
    return in_context(view, found) if read.option(config, "withContext", False) else found


def balance(node: Node, params: list[Any]) -> Json:
    address = read.pubkey(read.required(params, str))
    view = node.view(read.config_at(params, 1))
    return in_context(view, view.balance(address))


def epoch_info(node: Node, params: list[Any]) -> Json:
    view = node.view(read.config_at(params, 0))
    epoch_slots = node.cluster.profile.epoch_slots
    return {
        "absoluteSlot": view.slot,
        "blockHeight": node.height(view),
        "epoch": view.epoch,
        "slotIndex": view.slot % epoch_slots,
        "slotsInEpoch": epoch_slots,
        "transactionCount": view.transaction_count,
    }


def least_balance(node: Node, params: list[Any]) -> int:
    view = node.at(node.commitment(read.config_at(params, 1)))
    return rent_exempt_lamports(read.required(params, int), view.rent_per_byte)


def genesis_hash(node: Node, _params: list[Any]) -> str:
    genesis = node.cluster.chain.genesis_hash
    return str(Hash.hash(b"another " + bytes(genesis)) if node.faults.other_genesis else genesis)


def blockhash_of(node: Node, view: Block) -> Json:
    last_valid = view.height + node.cluster.profile.blockhash_life_blocks
    return {"blockhash": str(view.hash), "lastValidBlockHeight": last_valid}


def latest_blockhash(node: Node, params: list[Any]) -> Json:
    view = node.view(read.config_at(params, 0))
    return in_context(view, blockhash_of(node, view.ancestor(node.faults.blockhash_lag_slots)))


def is_blockhash_valid(node: Node, params: list[Any]) -> Json:
    blockhash = Hash(read.fixed_bytes(read.required(params, str), 32))
    view = node.view(read.config_at(params, 1))
    return in_context(view, node.cluster.chain.is_recent(blockhash, view))


def fee_for_message(node: Node, params: list[Any]) -> Json:
    raw = read.binary(read.required(params, str), "base64")
    view = node.view(read.config_at(params, 1))
    try:
        message = from_bytes_versioned(raw)
        terms = terms_of(message)
    except Unsanitary as error:
        raise invalid(f"invalid transaction message: {error}") from None
    except ValueError as error:
        raise invalid(f"failed to deserialize VersionedMessage: {error}") from None
    known = node.cluster.chain.hash_height(message.recent_blockhash, view) is not None
    resource_fee = 0 if node.faults.stale_fee_quotes else node.cluster.faults.resource_fee
    return in_context(view, terms.fee_lamports(resource_fee) if known else None)


def recent_prices(node: Node, params: list[Any]) -> list[Json]:
    listed = read.at_most(read.optional(params, 0, []), _MAX_FEE_ADDRESSES)
    addresses = [read.pubkey(each) for each in listed]
    return [
        {"slot": slot, "prioritizationFee": max([least, *(prices.get(a, 0) for a in addresses)])}
        for slot, least, prices in node.cluster.chain.recent_prices
        if slot <= node.head.slot
    ]


METHODS: dict[str, Method] = {
    "getAccountInfo": account_info,
    "getBalance": balance,
    "getBlockHeight": lambda node, params: node.height(node.view(read.config_at(params, 0))),
    "getEpochInfo": epoch_info,
    "getFeeForMessage": fee_for_message,
    "getFirstAvailableBlock": lambda node, _: node.cluster.chain.first_available_slot,
    "getGenesisHash": genesis_hash,
    "getHealth": lambda *_: "ok",
    "getLatestBlockhash": latest_blockhash,
    "getMinimumBalanceForRentExemption": least_balance,
    "getMultipleAccounts": multiple_accounts,
    "getProgramAccounts": program_accounts,
    "getRecentPrioritizationFees": recent_prices,
    "getSlot": lambda node, params: node.view(read.config_at(params, 0)).slot,
    "getVersion": lambda *_: {"solana-core": VERSION, "feature-set": 0},
    "isBlockhashValid": is_blockhash_valid,
}
