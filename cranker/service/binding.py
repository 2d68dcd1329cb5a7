"""The checks at start-up that tie the daemon and its ledger to one cluster and one program."""

from collections.abc import Callable
from functools import partial

from solders.pubkey import Pubkey

from cranker.chain.errors import WrongCluster
from cranker.chain.retries import with_retries
from cranker.chain.rpc.node import Node
from cranker.curta import config_address
from cranker.ledger.errors import LedgerError
from cranker.ledger.journal import entries
from cranker.ledger.ledger import Ledger
from cranker.settings import NOT_A_PROGRAM, SettingsError

_MAX_CONNECT_RETRY_S = 15.0
_FACT = "endpoint "


async def bind(
    node: Node, ledger: Ledger, program_id: Pubkey, failed: Callable[[str], None]
) -> None:
    """Wait for a node, then make sure of the cluster and the program before anything else."""
    try:
        read = await with_retries(
            lambda: node.accounts([program_id, config_address(program_id)], length=0),
            attempts=None,
            first_s=0.5,
            longest_s=_MAX_CONNECT_RETRY_S,
            when=lambda error: not isinstance(error, WrongCluster),
            failed=failed,
        )
    except WrongCluster as error:
        names = [_FACT + endpoint.label for endpoint in node.endpoints]
        if await ledger.transact(lambda db: any(entries.fact(db, name) for name in names)):
            # No setting is to blame, so the exit code must let a supervisor try again.
            raise LedgerError(
                f"the node has left the cluster of the ledger in CRANKER_STATE_DIR ({error}); "
                "start again once it is back, or give its new cluster a state folder of its own"
            ) from None
        raise SettingsError(
            f"CRANKER_RPC_URL is not on the cluster of the ledger in CRANKER_STATE_DIR "
            f"({error}); correct the URL, or give this cluster a state folder of its own"
        ) from None
    program, config = read.value
    if program is None or not program.executable:
        raise SettingsError(NOT_A_PROGRAM)
    if config is None or config.owner != program_id:
        raise SettingsError(
            "CRANKER_PROGRAM_ID is a program with no curta Config account; give curta's address"
        )
    await ledger.bind(await node.genesis_hash(), program_id)
    remember_endpoints(node, ledger)


def remember_endpoints(node: Node, ledger: Ledger) -> None:
    """Those that are on the ledger's cluster now, by their labels, which hold no secret."""
    for endpoint in node.endpoints:
        if endpoint.healthy:
            ledger.offer(partial(entries.set_fact, name=_FACT + endpoint.label, value=True))
