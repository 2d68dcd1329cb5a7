"""A real model published to a bench, and its runs played to their end."""

import struct
from itertools import pairwise, permutations
from types import SimpleNamespace

from solders.account import Account
from solders.keypair import Keypair
from solders.system_program import CreateAccountParams, create_account

from cranker import curta
from cranker.curta import ProgramError, RunState
from cranker.localnet.standin.program import PROGRAM_ID
from tests.standin.bench import Bench, code_of, event_of
from tests.standin.publisher import Publisher


class Teller:
    def __init__(self, weights):
        self.bench = Bench("quick")
        self.publisher = Publisher(self.bench, weights)
        assert self.publisher.publish() is None
        matrices = self.publisher.sections[1:]
        self.choices = [*zip(matrices), *pairwise(matrices), *permutations(matrices, 2)]

    def tell(self, prompt, max_tokens, temperature=0, seed=0):
        self.open(prompt, max_tokens, temperature, seed)
        return self.finish()

    def skip_to(self, position):
        """Moves the run on without the work, for a look at what late turns cost."""
        account = self.bench.svm.get_account(self.bench.run)
        data = bytearray(account.data)
        struct.pack_into("<I", data, curta.RUN_HEADER_BYTES + 8, position)
        self.bench.place({self.bench.run: Account(account.lamports, bytes(data), PROGRAM_ID)})

    def finish(self):
        results = []
        while self.bench.head().state is RunState.RUNNING:
            results.append(self.turn())
        run = curta.decode_run(self.bench.data())
        assert run.head.state is RunState.COMPLETE
        return SimpleNamespace(
            run=run,
            events=[event_of(result) for result in results],
            units=[result.compute_units_consumed() for result in results],
        )

    def open(self, prompt, max_tokens, temperature=0, seed=0, budget=10**9):
        bench, key = self.bench, Keypair()
        opener, bench.run = bench.opener.pubkey(), key.pubkey()
        size = curta.run_account_size(
            self.publisher.weights.config, len(prompt.encode()), max_tokens
        )
        creation = CreateAccountParams(
            from_pubkey=opener,
            to_pubkey=bench.run,
            lamports=bench.svm.minimum_balance_for_rent_exemption(size) + budget,
            space=size,
            owner=PROGRAM_ID,
        )
        opening = curta.open_run_instruction(
            PROGRAM_ID,
            opener=opener,
            model=self.publisher.model,
            run=bench.run,
            metadata=self.publisher.sections[0],
            max_tokens=max_tokens,
            temperature_q16=round(temperature * 65_536),
            seed=seed,
            budget=budget,
            prompt=prompt,
        )
        assert code_of(bench.send([create_account(creation), opening], bench.opener, key)) is None

    def turn(self):
        """Tries every choice of sections, as a cranker must."""
        bench = self.bench
        for sections in self.choices:
            turn = curta.turn_instruction(
                PROGRAM_ID,
                cranker=bench.cranker.pubkey(),
                run=bench.run,
                model=self.publisher.model,
                metadata=self.publisher.sections[0],
                weights=sections,
                expected_turn=bench.head().turns,
                nonce=0,
            )
            result = bench.send([turn], bench.cranker)
            if code_of(result) != ProgramError.INVALID_WEIGHTS:
                assert code_of(result) is None
                return result
        raise AssertionError("no choice of sections is accepted")
