"""The RPC reads that `cranker check` and `cranker runs` share."""

from collections.abc import Iterable

from solders.hash import Hash
from solders.pubkey import Pubkey

from cranker import curta
from cranker.chain.rpc.node import Node
from cranker.model.fees import LARGEST
from cranker.model.records import Shape
from cranker.sending.messages import quote_message
from cranker.settings import Settings
from cranker.tracking.heads import head_of

# A node quotes a fee without loading the payer.
ANY_PAYER = Pubkey(bytes([9]) * 32)


def node_for(settings: Settings, urls: Iterable[str], genesis: Hash | None = None) -> Node:
    accesses = dict(zip(settings.rpc_urls, settings.rpc_access, strict=True))
    return Node([accesses[url] for url in urls], request_rate=settings.rpc_rate, genesis=genesis)


async def is_program(node: Node, program_id: Pubkey) -> bool:
    [account] = (await node.accounts([program_id], length=0)).value
    return account is not None and account.executable


async def full_turn_fee_lamports(node: Node, program_id: Pubkey) -> int:
    """The node's quote for the largest transaction, at a price of zero."""
    return await fee_lamports(node, program_id, LARGEST)


async def fee_lamports(node: Node, program_id: Pubkey, shape: Shape) -> int:
    recent = await node.latest_blockhash()
    return await node.fee_for(quote_message(program_id, ANY_PAYER, shape, recent.hash))


async def scan_runs(
    node: Node, program_id: Pubkey, *, running_only: bool = False
) -> dict[Pubkey, curta.RunHead]:
    filters = [(0, curta.RUN_TAG)]
    if running_only:
        filters.append((curta.RUN_STATE_OFFSET, bytes([curta.RunState.RUNNING])))
    found = await node.program_accounts(program_id, filters, length=curta.RUN_HEADER_BYTES)
    heads = ((address, head_of(account, program_id)) for address, account in found.value.items())
    return {address: head for address, head in heads if head}


async def read_models(
    node: Node, program_id: Pubkey, addresses: Iterable[Pubkey]
) -> dict[Pubkey, curta.Model]:
    """Those of the addresses that hold a model."""
    wanted = list(addresses)
    accounts = (await node.accounts(wanted, length=curta.MODEL_BYTES)).value
    models = {}
    for address, account in zip(wanted, accounts, strict=True):
        if account is None:
            continue
        try:
            models[address] = curta.decode_model(
                account.data, owner=account.owner, program_id=program_id
            )
        except curta.DecodeError:
            continue
    return models
