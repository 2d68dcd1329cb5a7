from solders.hash import Hash

from cranker.model.actions import Draft
from cranker.model.records import Shape
from cranker.sending.messages import order_message
from tests.ledger.samples import address, signed
from tests.ledger.test_fuse_books import FUNDING


def test_equal_fundings_under_one_blockhash_are_different_transactions():
    shape = Shape(2_000, 32 * 1024, transfers=2, turns=False)
    drafts = [Draft(signed(nonce, **FUNDING).order, shape, ()) for nonce in range(100)]
    messages = {bytes(order_message(address(7), draft, Hash.default(), None)) for draft in drafts}
    assert len(messages) == len(drafts)
