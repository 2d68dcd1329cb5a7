from cranker.engine.policy import Policy
from cranker.engine.risk import Risk
from cranker.model.events import Audited
from cranker.model.records import Recovered
from tests.ledger.samples import NOON, WALLET, signed
from tests.ledger.test_fuse_books import FULL, FUNDING, FUSE


def test_a_sweep_that_is_left_in_the_journal_widens_no_limit():
    sweep = signed(1, **FUNDING | {"transfers": ((FUSE, -FULL),)})
    risk = Risk(Policy(max_loss_lamports=150_000), [WALLET], Recovered())
    risk.hold(sweep.order)
    risk.audit(Audited(WALLET, 100, 10**9), {FUSE: 5_000}, NOON)
    assert risk.own.total_room_lamports() == 150_000 - sweep.order.fee_lamports
