"""The transaction that tries a turn, the same in rehearsal and on the node, and its result.

The turn is signed by a witness: a fresh account to which the payer first gives a deposit. So what
the turn paid can be read from one balance, however the payer's own is moving.
"""

from msgspec import Struct
from solders.compute_budget import set_compute_unit_limit, set_compute_unit_price
from solders.message import Message
from solders.pubkey import Pubkey
from solders.system_program import TransferParams, transfer
from solders.transaction import Transaction

from cranker.curta import ProgramError, error_name, turn_instruction
from cranker.curta.search import Choice
from cranker.model.constants import MAX_COMPUTE_UNITS
from cranker.model.records import Footprint

TURN_POSITION = 3  # among the trial's instructions
_OVERHEAD_UNITS = 150 * TURN_POSITION  # each instruction before the turn is a builtin's
_MAX_TURN_UNITS = MAX_COMPUTE_UNITS - _OVERHEAD_UNITS

WRONG_SECTIONS = error_name(ProgramError.INVALID_WEIGHTS)
UNPAID = "Unpaid"


class Subject(Struct, frozen=True):
    """A model under one version of the program."""

    program_id: Pubkey
    deployed_slot: int
    model: Pubkey
    footprint: Footprint

    @property
    def matrices(self) -> int:
        return len(self.footprint.sections) - 1


class Trial(Struct, frozen=True):
    """The result of trying a turn with one choice of sections."""

    sections: Choice
    compute_units: int  # of the turn alone
    error: str | None  # its name; UNPAID for a turn that succeeded without paying its reward

    @classmethod
    def failed(cls, sections: Choice, name: str, code: int | None) -> "Trial":
        return cls(sections, 0, name if code is None else error_name(code))

    @classmethod
    def succeeded(cls, sections: Choice, transaction_units: int, *, paid: bool) -> "Trial":
        return cls(sections, max(0, transaction_units - _OVERHEAD_UNITS), None if paid else UNPAID)


class Calibration(Struct, frozen=True):
    """One turn's units in rehearsal and on the node, whose runtime may count differently."""

    rehearsed_units: int = 1
    node_units: int = 1

    def correct(self, units: int) -> int:
        """One sample cannot tell a fixed difference from a proportional one, so take the worse."""
        shifted = units + self.node_units - self.rehearsed_units
        scaled = -(-units * self.node_units // max(1, self.rehearsed_units))
        return min(max(shifted, scaled), _MAX_TURN_UNITS)


def trial_transaction(
    subject: Subject,
    run: Pubkey,
    index: int,
    sections: Choice,
    *,
    payer: Pubkey,
    witness: Pubkey,
    deposit_lamports: int,
) -> Transaction:
    accounts = subject.footprint.sections
    instructions = [
        set_compute_unit_limit(MAX_COMPUTE_UNITS),
        set_compute_unit_price(0),
        transfer(TransferParams(from_pubkey=payer, to_pubkey=witness, lamports=deposit_lamports)),
        turn_instruction(
            subject.program_id,
            cranker=witness,
            run=run,
            model=subject.model,
            metadata=accounts[0],
            weights=[accounts[section] for section in sections],
            expected_turn=index,
            nonce=0,
        ),
    ]
    return Transaction.new_unsigned(Message(instructions, payer))
