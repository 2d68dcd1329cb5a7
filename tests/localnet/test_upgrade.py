from solders.clock import Clock
from solders.hash import Hash
from solders.keypair import Keypair

from cranker.localnet.accounts import Stored
from cranker.localnet.runtime import Runtime
from cranker.localnet.standin.models import config_accounts, standin_model
from cranker.localnet.standin.oracle import upcoming_turns
from cranker.localnet.standin.program import program_accounts
from cranker.localnet.standin.runs import run_account
from cranker.localnet.transactions import sign


def test_a_turn_fails_and_pays_in_the_slot_of_an_upgrade_and_works_in_the_next():
    model, wallet, run = standin_model("quick"), Keypair(), Keypair().pubkey()
    placed = program_accounts(2, deployed_slot=7) | config_accounts() | model.accounts()
    placed[run] = run_account(model, wallet.pubkey(), max_tokens=1)
    runtime = Runtime()
    accounts = runtime.builtins | {address: Stored.of(each) for address, each in placed.items()}
    accounts[wallet.pubkey()] = Stored(10**9)
    turn = upcoming_turns(model, run, placed[run].data, 1, cranker=wallet.pubkey(), version=2)
    parsed = sign(turn, [wallet], Hash.default())

    during, after = (runtime.execute(parsed, accounts.get, Clock(s, 0, 0, 0, 0), 0) for s in (7, 8))
    assert during.error == {"InstructionError": [0, "UnsupportedProgramId"]}
    assert (during.fee_lamports, after.error) == (5_000, None)
