"""What each kind of subscription has to say when a block ends."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cranker.localnet.accounts import Stored
from cranker.localnet.blocks import Block
from cranker.localnet.rpc import params as read
from cranker.localnet.rpc.node import Node
from cranker.localnet.rpc.params import Json, invalid
from cranker.localnet.rpc.shapes import AccountFormat

Watch = Callable[[Node, Block], list[Any]]


@dataclass(slots=True)
class Subscription:
    kind: str
    commitment: str
    watch: Watch
    seen: Block

    def news(self, node: Node) -> list[Json]:
        view = node.at(self.commitment)
        if self.kind == "slot":
            return self.watch(node, view)
        if view is self.seen:
            return []
        self.seen = view
        values = self.watch(node, view)
        return [{"context": {"slot": view.slot}, "value": value} for value in values]


def subscribe(node: Node, kind: str, params: list[Any]) -> Subscription:
    config = read.config_at(params, 1)
    commitment = "processed" if kind == "slot" else node.commitment(config)
    view = node.at(commitment)
    return Subscription(kind, commitment, KINDS[kind](node, view, params), view)


def _slots(_node: Node, _view: Block, _params: list[Any]) -> Watch:
    def watch(node: Node, _view: Block) -> list[Any]:
        bank = node.cluster.bank
        if node.cluster.network.slot < bank.block.slot:  # a skipped window comes first
            return []
        root = node.at("finalized").slot
        return [{"slot": bank.block.slot, "parent": bank.parent.slot, "root": root}]

    return watch


def _account(node: Node, view: Block, params: list[Any]) -> Watch:
    address = read.pubkey(read.required(params, str))
    form = _format(node, read.config_at(params, 1))
    told = view.account(address)

    def watch(_node: Node, view: Block) -> list[Any]:
        nonlocal told
        previous, told = told, view.account(address)
        return [] if told is previous else [form.show(told or Stored(0), may_refuse=False)]

    return watch


def _program(node: Node, _view: Block, params: list[Any]) -> Watch:
    program, config = read.pubkey(read.required(params, str)), read.config_at(params, 1)
    form, matches = _format(node, config), read.account_filter(config)
    return lambda _, view: [
        {"pubkey": str(address), "account": form.show(account, may_refuse=False)}
        for address, account in view.writes.items()
        if account and account.owner == program and matches(account)
    ]


def _logs(_node: Node, _view: Block, params: list[Any]) -> Watch:
    address = None
    if not params or params[0] not in ("all", "allWithVotes"):
        mentions = read.typed(read.required(params, dict).get("mentions"), list)
        if len(mentions) != 1:
            raise invalid("Invalid Request: Only 1 address supported")
        address = read.pubkey(mentions[0])
    return lambda node, view: [
        {"signature": str(each.signature), "err": node.shown(each.error), "logs": each.meta.logs()}
        for each in view.landed.values()
        if each.meta and (address is None or each.mentions(address))
    ]


def _signature(_node: Node, _view: Block, params: list[Any]) -> Watch:
    signature = read.signature(read.required(params, str))

    def watch(node: Node, view: Block) -> list[Any]:
        landed = node.cluster.chain.find(signature, view)
        return [{"err": node.shown(landed.error)}] if landed else []

    return watch


def _format(node: Node, config: Json) -> AccountFormat:
    form = AccountFormat.read(config)
    return form if node.cluster.profile.slices_notifications else AccountFormat(form.encoding)


KINDS: dict[str, Callable[[Node, Block, list[Any]], Watch]] = {
    "account": _account,
    "logs": _logs,
    "program": _program,
    "signature": _signature,
    "slot": _slots,
}
