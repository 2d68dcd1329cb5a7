"""The methods that send, simulate and look up transactions."""

from itertools import dropwhile, islice, takewhile
from typing import Any

from solders.hash import Hash
from solders.message import Message, MessageV0, MessageV1
from solders.transaction import VersionedTransaction

from cranker.localnet.accounts import overlaid
from cranker.localnet.blocks import Block, Landed
from cranker.localnet.rpc import params as read
from cranker.localnet.rpc import shapes
from cranker.localnet.rpc.node import Node, in_context
from cranker.localnet.rpc.params import Json, Refusal, invalid
from cranker.localnet.rpc.reads import Method, blockhash_of
from cranker.localnet.runtime import Execution
from cranker.localnet.transactions import AnyMessage, Parsed

_MAX_STATUSES = 256
_MAX_SIGNATURES = 1_000


def send(node: Node, params: list[Any]) -> str:
    config = read.config_at(params, 1)
    transaction = read.wire_transaction(read.required(params, str), config)
    retries = None if config.get("maxRetries") is None else read.option(config, "maxRetries", 0)
    skip_preflight = read.option(config, "skipPreflight", False)
    commitment = node.commitment(config, "preflightCommitment")
    view = node.view(config, "processed" if skip_preflight else commitment)
    parsed = read.sanitized(transaction)
    if not skip_preflight:
        execution = _simulate(node, view, parsed, verify=True)
        if execution.error:
            message = f"Transaction simulation failed: {shapes.sentence(execution.error)}"
            raise Refusal(-32002, message, _simulation(node, execution))
    node.relay(parsed, retries)
    return str(parsed.signature)


def simulate(node: Node, params: list[Any]) -> Json:
    config = read.config_at(params, 1)
    transaction = read.wire_transaction(read.required(params, str), config)
    view = node.view(config)
    verify = read.option(config, "sigVerify", False)
    replace_hash = read.option(config, "replaceRecentBlockhash", False)
    if replace_hash:
        if verify:
            raise invalid("sigVerify may not be used with replaceRecentBlockhash")
        message = _with_blockhash(transaction.message, view.hash)
        transaction = VersionedTransaction.populate(message, transaction.signatures)
    parsed = read.sanitized(transaction)
    execution = _simulate(node, view, parsed, verify=verify, is_new=replace_hash)
    after = overlaid(execution.writes, view.account)
    result = _simulation(node, execution) | {"loadedAddresses": shapes.NO_LOADED_ADDRESSES}
    result["preBalances"] = [view.balance(key) for key in parsed.keys]
    result["postBalances"] = [each.lamports if each else 0 for each in map(after, parsed.keys)]
    result["preTokenBalances"] = result["postTokenBalances"] = []
    if replace_hash:
        result["replacementBlockhash"] = blockhash_of(node, view)
    if read.option(config, "innerInstructions", False) and execution.meta:
        result["innerInstructions"] = shapes.inner_instructions(execution.meta)
    if config.get("accounts") is not None:
        wanted: Json = read.option(config, "accounts", {})
        form = shapes.AccountFormat(shapes.AccountFormat.read(wanted, "base64").encoding)
        if form.encoding in ("binary", "base58"):
            raise invalid("base58 encoding not supported")
        addresses = [read.pubkey(each) for each in read.typed(wanted.get("addresses"), list)]
        if len(addresses) > len(parsed.keys):
            raise invalid(f"Too many accounts provided; max {len(parsed.keys)}")
        result["accounts"] = [None if execution.error else form.show(after(a)) for a in addresses]
    return in_context(view, result)


def statuses(node: Node, params: list[Any]) -> Json:
    listed = read.at_most(read.required(params, list), _MAX_STATUSES)
    signatures = [read.signature(each) for each in listed]
    oldest_slot = node.at("finalized").slot - node.cluster.profile.status_cache_slots
    if read.option(read.config_at(params, 1), "searchTransactionHistory", False):
        node.require_history()
        oldest_slot = 0
    elif node.faults.statuses_need_history:
        oldest_slot = node.head.slot
    hidden_below = node.faults.hidden_statuses * 256
    found = (
        None if bytes(each)[0] < hidden_below else node.cluster.chain.find(each, node.head)
        for each in signatures
    )
    shown = [_status(node, each) if each and each.slot > oldest_slot else None for each in found]
    return in_context(node.head, shown)


def signatures_for_address(node: Node, params: list[Any]) -> list[Json]:
    address, config = read.pubkey(read.required(params, str)), read.config_at(params, 1)
    limit = read.option(config, "limit", _MAX_SIGNATURES)
    if not 1 <= limit <= _MAX_SIGNATURES:
        raise invalid(f"Invalid limit; max {_MAX_SIGNATURES}")
    view = node.history_view(config)
    before, until = (_bound(node, view, config.get(name)) for name in ("before", "until"))
    history = takewhile(lambda each: each is not until, node.cluster.chain.newest_first(view))
    older = islice(dropwhile(lambda each: each is not before, history), 1, None)
    mentioning = (each for each in (older if before else history) if each.mentions(address))
    return [
        {
            "signature": str(landed.signature),
            "slot": landed.slot,
            "err": node.shown(landed.error),
            "memo": None,
            "blockTime": landed.unix_time,
            "confirmationStatus": node.confirmation_status(landed.slot),
            "transactionIndex": landed.index,
        }
        for landed in islice(mentioning, limit)
    ]


def transaction(node: Node, params: list[Any]) -> Json | None:
    signature = read.signature(read.required(params, str))
    only_encoding = len(params) > 1 and isinstance(params[1], str)
    config = {"encoding": params[1]} if only_encoding else read.config_at(params, 1)
    encoding = read.choice(config, "encoding", "json", ("binary", "base64", "base58", "json"))
    version = config.get("maxSupportedTransactionVersion")
    max_version = None if version is None else read.typed(version, int)
    landed = node.cluster.chain.find(signature, node.history_view(config))
    if landed is None:
        return None
    shown = shapes.landed_transaction(landed, encoding, max_version)
    error = node.shown(landed.error)
    shown["meta"].update(err=error, status=shapes.status(error))
    return shown


def airdrop(node: Node, params: list[Any]) -> str:
    address = read.pubkey(read.required(params, str))
    parsed = node.airdrop(address, read.required(params[1:], int))
    node.cluster.forward(parsed)
    return str(parsed.signature)


def _bound(node: Node, view: Block, text: Any) -> Landed | None:
    if text is None:
        return None
    if landed := node.cluster.chain.find(read.signature(text), view):
        return landed
    raise Refusal(-32020, f"Transaction {text} not found")


def _status(node: Node, landed: Landed) -> Json:
    level, error = node.confirmation_status(landed.slot), node.shown(landed.error)
    if node.faults.never_confirmed:
        level = "processed"
    return {
        "slot": landed.slot,
        "confirmations": None if level == "finalized" else node.head.slot - landed.slot,
        "status": shapes.status(error),
        "err": error,
        "confirmationStatus": level,
    }


def _simulate(
    node: Node, view: Block, parsed: Parsed, *, verify: bool, is_new: bool = False
) -> Execution:
    if verify and not parsed.is_signed():
        return Execution("SignatureFailure")
    cluster = node.cluster
    if is_new:  # another blockhash makes it another message, whatever its signature says
        return cluster.runtime.execute(
            parsed, view.account, view.clock, cluster.faults.resource_fee, view.rent_per_byte
        )
    return cluster.simulator(view).execute(parsed, cluster.faults, {})


def _simulation(node: Node, execution: Execution) -> Json:
    return {
        "err": node.shown(execution.error),
        "logs": execution.meta.logs() if execution.meta else [],
        "accounts": None,
        "unitsConsumed": execution.units,
        "loadedAccountsDataSize": execution.loaded_bytes,
        "returnData": shapes.return_data(execution.meta),
        "innerInstructions": None,
        "replacementBlockhash": None,
        "fee": execution.fee_lamports,
        "preBalances": None,
        "postBalances": None,
        "preTokenBalances": None,
        "postTokenBalances": None,
        "loadedAddresses": None,
    }


def _with_blockhash(message: AnyMessage, recent: Hash) -> AnyMessage:
    header, keys, instructions = message.header, message.account_keys, message.instructions
    if isinstance(message, MessageV1):
        return MessageV1(header, message.config, recent, keys, instructions)
    if isinstance(message, MessageV0):
        return MessageV0(header, keys, recent, instructions, message.address_table_lookups)
    return Message.new_with_compiled_instructions(
        header.num_required_signatures,
        header.num_readonly_signed_accounts,
        header.num_readonly_unsigned_accounts,
        keys,
        recent,
        instructions,
    )


METHODS: dict[str, Method] = {
    "getSignatureStatuses": statuses,
    "getSignaturesForAddress": signatures_for_address,
    "getTransaction": transaction,
    "requestAirdrop": airdrop,
    "sendTransaction": send,
    "simulateTransaction": simulate,
}
