"""The methods that say who leads, where to reach them, and what their blocks held."""

from collections.abc import Iterator
from random import Random
from typing import Any

from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.instruction import Instruction
from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.localnet.blocks import Block, Landed
from cranker.localnet.rpc import params as read
from cranker.localnet.rpc import shapes
from cranker.localnet.rpc.node import VERSION, Node
from cranker.localnet.rpc.params import Json, Refusal, invalid
from cranker.localnet.rpc.reads import Method
from cranker.localnet.transactions import Parsed, sign

_MAX_SLOT_LEADERS = 5_000
_OTHERS_PROGRAM = Pubkey(bytes([9]) * 32)
_OTHERS_LIMITS = (60_000, 200_000, 400_000, 800_000, 1_400_000)
_OTHERS_BALANCE = 10**9
_STAKE_LAMPORTS = 10**15


def slot_leaders(node: Node, params: list[Any]) -> list[str]:
    first, count = read.required(params, int), read.required(params[1:], int)
    if count > _MAX_SLOT_LEADERS:
        raise invalid(f"Invalid limit; max {_MAX_SLOT_LEADERS}")
    epoch = (first + count - 1) // node.cluster.profile.epoch_slots
    if epoch > node.head.epoch + 1:
        raise invalid(f"Invalid slot range: leader schedule for epoch {epoch} is unavailable")
    schedule = node.cluster.network.schedule
    names = [str(leader.identity.pubkey()) for leader in schedule.leaders]
    return [names[schedule.leader(slot).number] for slot in range(first, first + count)]


def cluster_nodes(node: Node, _params: list[Any]) -> list[Json]:
    cluster = node.cluster
    leaders = cluster.network.schedule.leaders
    unlisted = round(node.faults.unlisted_leaders * len(leaders))
    unserved = ("gossip", "tvu", "tpu", "tpuForwards", "tpuForwardsQuic", "tpuVote", "serveRepair")
    return [
        {
            "pubkey": str(leader.identity.pubkey()),
            **dict.fromkeys((*unserved, "rpc", "pubsub")),
            "tpuQuic": cluster.tpu_addresses.get(leader.address)
            if leader.number >= unlisted
            else None,
            "version": VERSION,
            "clientId": leader.client.name,
            "featureSet": 0,
            "shredVersion": 1,
        }
        for leader in leaders
    ]


def vote_accounts(node: Node, _params: list[Any]) -> Json:
    """Every leader has the same stake."""
    identities = (str(each.identity.pubkey()) for each in node.cluster.network.schedule.leaders)
    current = [
        {
            "votePubkey": identity,
            "nodePubkey": identity,
            "activatedStake": _STAKE_LAMPORTS,
            "commission": 0,
            "epochVoteAccount": True,
            "epochCredits": [],
            "lastVote": node.head.slot,
            "rootSlot": node.at("finalized").slot,
        }
        for identity in identities
    ]
    return {"current": current, "delinquent": []}


def block(node: Node, params: list[Any]) -> Json:
    slot, config = read.required(params, int), read.config_at(params, 1)
    encoding = read.choice(config, "encoding", "json", ("binary", "base64", "base58", "json"))
    read.choice(config, "transactionDetails", "full", ("full",))
    version = config.get("maxSupportedTransactionVersion")
    max_version = None if version is None else read.typed(version, int)
    found = _block_at(node.history_view(config), slot)
    parent = found.ancestor(1)
    entries = []
    for landed in [*found.landed.values(), *_other_traffic(node, found)]:
        shown = shapes.landed_transaction(landed, encoding, max_version)
        entries.append(
            {key: shown[key] for key in ("transaction", "meta", "version") & shown.keys()}
        )
    return {
        "previousBlockhash": str(parent.hash),
        "blockhash": str(found.hash),
        "parentSlot": parent.slot,
        "transactions": entries,
        "blockTime": found.unix_time,
        "blockHeight": found.height,
    } | ({"rewards": []} if read.option(config, "rewards", True) else {})


def _block_at(view: Block, slot: int) -> Block:
    if slot > view.slot:
        raise Refusal(-32004, f"Block not available for slot {slot}")
    found = next((each for each in view.lineage() if each.slot <= slot and each.parent), None)
    if found is None:
        raise Refusal(-32001, f"Block {slot} cleaned up, does not exist on node")
    if found.slot < slot:
        raise Refusal(-32007, f"Slot {slot} was skipped, or missing due to ledger jump")
    return found


def _other_traffic(node: Node, block: Block) -> Iterator[Landed]:
    """What fills a busy leader's block. It is made up when asked for, and has moved no money."""
    cluster = node.cluster
    floor = cluster.network.schedule.leader(block.slot).rank_floor
    room = cluster.profile.block_limit - sum(each.cost for each in block.landed.values())
    random, index = cluster.random(f"traffic {block.slot}"), len(block.landed)
    while floor and (limits := [limit for limit in _OTHERS_LIMITS if 1.1 * limit < room]):
        rank = int(floor * (1 + random.expovariate(1)))
        parsed = _ranked(random, block, random.choice(limits), rank)
        cost = int(parsed.terms.requested_cost * random.uniform(0.2, 1))
        fee_lamports = parsed.terms.fee_lamports(cluster.faults.resource_fee)
        others = (1,) * (len(parsed.keys) - 1)
        yield Landed(
            signature=parsed.signature,
            wire=bytes(parsed.transaction),
            keys=b"".join(map(bytes, parsed.keys)),
            slot=block.slot,
            index=index,
            unix_time=block.unix_time,
            error=None,
            fee_lamports=fee_lamports,
            cost=cost,
            balances_before=(_OTHERS_BALANCE, *others),
            balances_after=(_OTHERS_BALANCE - fee_lamports, *others),
            meta=None,
        )
        room, index = room - cost, index + 1


def _ranked(random: Random, block: Block, limit: int, rank: int) -> Parsed:
    """A transaction of this rank, or of the least that its size gives with no priority fee."""
    cost = limit + 20_000  # a little over its signature, lock, bytes and loaded data
    price = max(0, -(-(rank * cost - 2_500 * 10**6) // limit))
    work = Instruction(_OTHERS_PROGRAM, random.randbytes(64), [])
    instructions = [set_compute_unit_limit(limit), set_compute_unit_price(price), work]
    return sign(instructions, [Keypair.from_seed(random.randbytes(32))], block.ancestor(2).hash)


METHODS: dict[str, Method] = {
    "getBlock": block,
    "getClusterNodes": cluster_nodes,
    "getSlotLeaders": slot_leaders,
    "getVoteAccounts": vote_accounts,
}
