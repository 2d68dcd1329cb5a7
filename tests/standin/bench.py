"""The stand-in on a bare LiteSVM."""

from solders.compute_budget import set_compute_unit_limit
from solders.keypair import Keypair
from solders.litesvm import LiteSVM
from solders.transaction import Transaction
from solders.transaction_metadata import FailedTransactionMetadata

from cranker import curta
from cranker.localnet.standin import oracle, runs
from cranker.localnet.standin.models import config_accounts, standin_model
from cranker.localnet.standin.program import PROGRAM_ID, program_accounts

FEE = 5_000


def code_of(result):
    """The program's error code, or None for success."""
    return result.err().err.code if isinstance(result, FailedTransactionMetadata) else None


def event_of(result):
    return curta.decode_event(result.inner_instructions()[-1][-1].instruction().data)


class Bench:
    def __init__(self, model):
        self.model = standin_model(model) if isinstance(model, str) else model
        self.svm = LiteSVM().with_transaction_history(0)
        self.opener, self.cranker, self.run_key = Keypair(), Keypair(), Keypair()
        self.run = self.run_key.pubkey()
        self.deploy(1)
        self.place(config_accounts() | self.model.accounts())
        for wallet in (self.opener, self.cranker):
            self.svm.airdrop(wallet.pubkey(), 10**11)

    def place(self, accounts):
        for address, account in accounts.items():
            self.svm.set_account(address, account)

    def deploy(self, version):
        self.version = version
        self.place(program_accounts(version))

    def send(self, instructions, *signers):
        instructions = [set_compute_unit_limit(1_400_000), *instructions]
        blockhash = self.svm.latest_blockhash()
        return self.svm.send_transaction(
            Transaction.new_signed_with_payer(instructions, signers[0].pubkey(), signers, blockhash)
        )

    def opening(self, max_tokens=2, prompt=runs.PROMPT, budget=None, seed=0, short_by=0):
        size = runs.run_bytes(self.model, prompt, max_tokens)
        return runs.open_run_instructions(
            self.model,
            self.opener.pubkey(),
            self.run,
            max_tokens=max_tokens,
            prompt=prompt,
            seed=seed,
            budget=runs.full_budget(self.model, prompt, max_tokens) if budget is None else budget,
            rent_lamports=self.svm.minimum_balance_for_rent_exemption(size) - short_by,
        )

    def open(self, **options):
        result = self.send(self.opening(**options), self.opener, self.run_key)
        assert code_of(result) is None
        return self

    def data(self):
        return self.svm.get_account(self.run).data

    def head(self):
        return curta.decode_run(self.data()).head

    def upcoming(self, count):
        return oracle.upcoming_turns(
            self.model,
            self.run,
            self.data(),
            count,
            cranker=self.cranker.pubkey(),
            version=self.version,
        )

    def turn(self):
        return self.send(self.upcoming(1), self.cranker)

    def finish(self):
        """Plays every remaining turn as planned now, and returns the results."""
        results = [self.send([turn], self.cranker) for turn in self.upcoming(10**6)]
        assert [code_of(result) for result in results] == [None] * len(results)
        return results

    def fund(self, amount):
        funder = self.opener.pubkey()
        funding = curta.fund_instruction(PROGRAM_ID, funder=funder, run=self.run, amount=amount)
        return self.send([funding], self.opener)

    def settle(self):
        caller, model = self.cranker.pubkey(), self.model.address
        settling = curta.settle_instruction(PROGRAM_ID, caller=caller, run=self.run, model=model)
        return self.send([settling], self.cranker)

    def as_opener(self, builder, signer=None):
        signer = signer or self.opener
        return self.send([builder(PROGRAM_ID, opener=signer.pubkey(), run=self.run)], signer)
