"""The same small history on any cluster: a run, and a turn that ends in each way."""

import struct
from dataclasses import dataclass, field

from solders.compute_budget import ID as COMPUTE_BUDGET_ID
from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.hash import Hash
from solders.instruction import Instruction
from solders.keypair import Keypair
from solders.message import MessageV0
from solders.pubkey import Pubkey
from solders.transaction import Transaction, VersionedTransaction

from cranker import curta
from cranker.localnet.standin.models import standin_model
from cranker.localnet.standin.oracle import upcoming_turns
from cranker.localnet.standin.program import known_keypair

MODEL = standin_model("quick")
WALLET = known_keypair("conformance wallet")
PENNILESS = known_keypair("conformance wallet with nothing")
NOWHERE = known_keypair("conformance address with no account").pubkey()
UNKNOWN_BLOCKHASH = Hash.hash(b"no block has this hash")

COMPUTE_LIMIT, PRICE, LOADED_BYTES = 100_000, 1_234, 200_000
FEE = 5_000 + 124


@dataclass
class Scene:
    run: Pubkey
    head: bytes  # As the run opened.
    blockhash: Hash
    landed: dict[str, str] = field(default_factory=dict)  # Signatures, by how each ended.

    def instructions(self, index, payer, units=COMPUTE_LIMIT, loaded_bytes=LOADED_BYTES, nonce=0):
        turns = upcoming_turns(MODEL, self.run, self.head, index + 1, cranker=payer, nonce=nonce)
        loaded = Instruction(COMPUTE_BUDGET_ID, struct.pack("<BI", 4, loaded_bytes), [])
        return [set_compute_unit_limit(units), set_compute_unit_price(PRICE), loaded, turns[index]]

    def turn(self, index, *, payer: Keypair = WALLET, blockhash=None, **budget):
        instructions = self.instructions(index, payer.pubkey(), **budget)
        return Transaction.new_signed_with_payer(
            instructions, payer.pubkey(), [payer], blockhash or self.blockhash
        )

    def turn_v0(self, index):
        instructions = self.instructions(index, WALLET.pubkey())
        message = MessageV0.try_compile(WALLET.pubkey(), instructions, [], self.blockhash)
        return VersionedTransaction(message, [WALLET])


async def open_scene(net, rpc):
    await net.fund(WALLET.pubkey(), 10**9)
    run = await net.open_run(MODEL.name, max_tokens=1, seed=0)
    return Scene(run, await rpc.data(run, curta.RUN_HEAD_BYTES), await rpc.blockhash())


async def play_turns(scene, rpc):
    """Leaves the run at turn 2."""
    endings = {
        "won": scene.turn(0),
        "stale": scene.turn(0, nonce=1),
        "out of compute": scene.turn(1, units=20_000),
        "over the loaded limit": scene.turn(1, loaded_bytes=20_000),
        "v0": scene.turn_v0(1),
    }
    for name, transaction in endings.items():
        await rpc.land(transaction)
        scene.landed[name] = str(transaction.signatures[0])
