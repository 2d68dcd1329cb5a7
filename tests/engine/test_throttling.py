from cranker.model.events import SendRefused
from tests.engine.player import Cranker
from tests.engine.world import World


def test_a_429_that_comes_after_its_turn_is_overdue_raises_no_price():
    world = World()
    world.open_run()
    ours = Cranker(world, send_rate=2)
    world.play(15)
    usual = max(turn.price for turn in ours.turns)

    def refuse_late(action):
        nonces = tuple(order.nonce for order in action.orders)
        world.after(1.0, ours.tell, SendRefused(nonces, 5.0, True, action.route, 0))

    ours._send = refuse_late
    world.play(5)
    del ours._send
    turned = len(ours.turns)
    world.play(30)
    assert len(ours.turns) > turned
    assert max(turn.price for turn in ours.turns) <= usual
