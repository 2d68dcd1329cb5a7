"""A publisher's instructions, sent one at a time to a bench."""

from solders.keypair import Keypair
from solders.system_program import CreateAccountParams, create_account

from cranker import curta
from cranker.localnet.standin.program import PROGRAM_ID
from tests.standin.bench import code_of


class Publisher:
    def __init__(self, bench, weights):
        self.bench, self.weights = bench, weights
        self.key, self.model_key = Keypair(), Keypair()
        self.section_keys = [Keypair() for _ in weights.sections]
        self.model = self.model_key.pubkey()
        self.sections = [key.pubkey() for key in self.section_keys]
        bench.svm.airdrop(self.key.pubkey(), 10**12)
        self.allocate(self.model_key, curta.MODEL_BYTES)
        for key, content in zip(self.section_keys, weights.sections, strict=True):
            self.allocate(key, curta.WEIGHTS_HEADER_BYTES + len(content))

    def allocate(self, key, space):
        creation = CreateAccountParams(
            from_pubkey=self.key.pubkey(),
            to_pubkey=key.pubkey(),
            lamports=self.bench.svm.minimum_balance_for_rent_exemption(space),
            space=space,
            owner=PROGRAM_ID,
        )
        assert code_of(self.bench.send([create_account(creation)], self.key, key)) is None

    def instruction(self, builder, **arguments):
        return builder(PROGRAM_ID, publisher=self.key.pubkey(), model=self.model, **arguments)

    def send(self, builder, **arguments):
        return self.bench.send([self.instruction(builder, **arguments)], self.key)

    def state(self):
        return curta.decode_model(self.bench.svm.get_account(self.model).data)

    def creation(self, **changes):
        arguments = {
            "royalty": 1_000,
            "config": self.weights.config,
            "name": "tëst",
            "weights_hash": self.weights.weights_hash,
            "sections": list(zip(self.sections, map(len, self.weights.sections), strict=True)),
        }
        return self.instruction(curta.create_model_instruction, **arguments | changes)

    def create(self, **changes):
        return self.bench.send([self.creation(**changes)], self.key, self.model_key)

    def write(self, section, offset, chunk=None):
        return self.send(
            curta.write_weights_instruction,
            weights=self.sections[section],
            section=section,
            offset=offset,
            chunk=self.weights.sections[section][offset : offset + 800] if chunk is None else chunk,
        )

    def upload(self):
        for section, content in enumerate(self.weights.sections):
            for offset in range(0, len(content), 800):
                assert code_of(self.write(section, offset)) is None

    def seal_step(self, **changes):
        state = self.state()
        section = self.sections[min(state.seal_section, len(self.sections) - 1)]
        arguments = {"weights": section, "expected_step": state.seal_step}
        return self.send(curta.seal_model_instruction, **arguments | changes)

    def publish(self, **changes):
        """The error that sealing ends on, or None."""
        assert code_of(self.create(**changes)) is None
        self.upload()
        return self.seal()

    def seal(self):
        while not self.state().sealed:
            if error := code_of(self.seal_step()):
                return error
        return None
