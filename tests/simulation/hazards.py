"""The faults that a seed can draw. Each goes on until it is cancelled, and then cleans up."""

import asyncio
from contextlib import contextmanager, suppress

from solders.pubkey import Pubkey

from cranker.chain.errors import ChainError
from cranker.chain.rpc.node import Node
from cranker.control.protocol import Refused
from cranker.localnet.faults import ClusterFaults, EndpointFaults
from cranker.localnet.rivals import KINDS
from cranker.localnet.stage import LocalnetError, RunOrder
from cranker.treasury import withdrawals
from tests.daemon.scene import SINGLE
from tests.simulation import strangers

HAZARDS = {}

_ENDPOINT_FAULTS = (
    {"drop_sends": 0.3},
    {"lose_send_replies": 0.3},
    {"request_rate": 10, "retry_after_s": 1},
    {"send_rate": 2},
    {"throttled_methods": ["getSignatureStatuses"]},
    {"quota_spent": True},
    {"key_cap": 5},
    {"server_errors": 0.3, "html": 0.1, "truncated": 0.1},
    {"hangs": 0.1},
    {"unknown_codes": 0.1, "errors_without_data": 0.1, "unknown_error_names": 0.5},
    {"disabled_methods": ["getLatestBlockhash"]},
    {"disabled_methods": ["simulateTransaction", "getBlock", "getSlotLeaders"]},
    {"unlisted_leaders": 0.5},
    {"never_confirmed": True},
    {"refuse_confirmed": True},
    {"down": True},
    {"other_genesis": True},
    {"lag_slots": 20, "lag_share": 0.5},
    {"stuck": True},
    {"blockhash_lag_slots": 64},
    {"wrong_slot_by": 1_000_000},
    {"ws_quiet": True},
    {"ws_refuse": True, "ws_drop_after_s": 1},
    {"send_delay_s": 3},
    {"statuses_need_history": True},
    {"spoilt_blocks": "null"},
)
_CLUSTER_FAULTS = (
    {"dead_forks": 0.1},
    {"dead_forks": 0.1, "retry_forked": False},
    {"price_floor": 5_000},
    {"price_floor": 40_000},
    {"udp_blocked": True},
    {"bundles_down": True},
)
_RELOADS = (
    {"max_loss_per_hour": 20_000},
    {"min_profit": 10_000},
    {"max_price": 500},
    {"fuses": "off"},
    {"direct": "off"},
    {"shard": "1/2"},
    {"deny_models": SINGLE.address},
    {"send_rate": 5},
    {"max_loss": "plenty"},
)


def hazard(work):
    """Register `work(play, dice)`, which is one spell of a fault. Calm lies between spells."""

    async def spells(play, dice):
        while True:
            await asyncio.sleep(dice.expovariate(1 / 10))
            # A stranger's own transaction may fail, as after a rise in rent.
            with suppress(TimeoutError, LocalnetError):
                async with asyncio.timeout(dice.choice((1, 3, 10, 40))):
                    await work(play, dice)

    HAZARDS[work.__name__] = spells
    return work


async def _ever():
    await asyncio.Event().wait()


async def _switch_on(net, switches, endpoint=0):
    defaults = EndpointFaults(), ClusterFaults()
    off = {n: getattr(each, n) for n in switches for each in defaults if hasattr(each, n)}
    await net.set_faults(endpoint, **switches)
    try:
        await _ever()
    finally:
        await net.set_faults(endpoint, **off)


@contextmanager
def _set(owner, name, value):
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@hazard
async def endpoint_fault(play, dice):
    await _switch_on(play.net, dice.choice(_ENDPOINT_FAULTS), dice.randrange(play.endpoints))


@hazard
async def second_endpoint_fault(play, dice):
    await endpoint_fault(play, dice)


@hazard
async def no_history(play, dice):
    play.books_may_be_blind = True
    switches = {"no_history": True, "hidden_statuses": dice.choice((0.0, 0.2))}
    await _switch_on(play.net, switches if play.has_history else {"hidden_statuses": 0.2})


@hazard
async def cluster_fault(play, dice):
    await _switch_on(play.net, dice.choice(_CLUSTER_FAULTS))


@hazard
async def no_ops(play, dice):
    await _switch_on(play.net, {"no_ops": dice.choice((0.2, 1.0))})


@hazard
async def rewards_withheld(play, dice):
    await _switch_on(play.net, {"withhold_rewards": True})


@hazard
async def costlier_turns(play, dice):
    run, _ = await strangers.open_bait(play.net)
    extra = dice.choice((260, 1_000, 50_000))
    await _switch_on(play.net, {"extra_units": extra, "extra_units_runs": [str(run)]})


@hazard
async def rent_change(play, dice):
    await play.net.change_rent(dice.choice((2_575, 5_080, 6_960)))


@hazard
async def fee_change(play, dice):
    """As an epoch begins, which is the only time that a cluster changes its fees."""
    cluster = play.net.cluster
    while (await cluster.next_block()).epoch == cluster.bank.block.epoch:
        pass
    await play.net.set_faults(resource_fee=dice.choice((0, 2, 10)))


@hazard
async def misquoted_fees(play, dice):
    play.net.referee.misquoted = True
    switches = {"stale_fee_quotes": True, "resource_fee": dice.choice((10, 240))}
    await asyncio.gather(*(_switch_on(play.net, switches, n) for n in range(play.endpoints)))


@hazard
async def lost_sends(play, dice):
    """By every route, so that calls earn nothing."""
    switches = {"drop_sends": 1.0, "udp_blocked": True, "bundles_down": True}
    await asyncio.gather(*(_switch_on(play.net, switches, n) for n in range(play.endpoints)))


@hazard
async def upgrade(play, dice):
    await play.net.upgrade_program(dice.choice((1, 2)))


@hazard
async def rival(play, dice):
    kind, price = dice.choice(KINDS), dice.choice((0, 1_000, 8_000, 50_000))
    key = await play.net.add_rival(kind, price)
    try:
        await _ever()
    finally:
        await play.net.remove_rival(key)


@hazard
async def front_running(play, dice):
    """On the runs of so many openers that backing off does not keep the losses small."""
    key = await play.net.add_rival("front-runner")
    try:
        await asyncio.gather(*(strangers.open_bait(play.net) for _ in range(16)))
        await _ever()
    finally:
        await play.net.remove_rival(key)


@hazard
async def many_baits(play, dice):
    """Each blows a fuse, and they come faster than the fuses are free again."""

    async def bait():
        run, _ = await strangers.open_bait(play.net)
        await strangers.cancel(play.net, run)

    await asyncio.gather(*(bait() for _ in range(dice.choice((4, 20)))), return_exceptions=True)


@hazard
async def pauper(play, dice):
    await strangers.swap_for_a_pauper(play.net, *await strangers.open_bait(play.net))


@hazard
async def cancellation(play, dice):
    run, _ = await strangers.open_bait(play.net)
    await asyncio.sleep(dice.choice((0, 0.5, 2)))
    await strangers.cancel(play.net, run, dice.choice((0, 0, 7_000, 200_000)))


@hazard
async def late_copies(play, dice):
    await strangers.delay_copies(play.net, dice, dice.choice((0.1, 1.0)))


@hazard
async def tickling(play, dice):
    await strangers.tickle(play.net)


@hazard
async def churning(play, dice):
    await strangers.churn(play.net, SINGLE, new_keys=dice.random() < 0.5)


@hazard
async def large_runs(play, dice):
    """In one slot, so that a node which streams them whole spends a small call budget."""
    runs = [play.net.stage.open_run(RunOrder(strangers.LARGE, max_tokens=1)) for _ in range(20)]
    await play.net.wait_slots(2)
    for run in runs:
        play.net.stage.close_run(run)
    await _ever()


@hazard
async def dust(play, dice):
    await strangers.dust(play.net, play.wallet, dice.choice((1, 4)), fuses_too=True)


@hazard
async def deposit(play, dice):
    await play.net.fund(play.wallet, dice.choice((1_000_000, 50_000_000)))


@hazard
async def emptied_wallet(play, dice):
    """By someone with the key, who puts it back."""
    stage, wallet = play.net.stage, play.wallet.pubkey()
    left_lamports = dice.choice((900_000, 1_500_000, 3_000_000))
    lamports = play.net.cluster.bank.block.balance(wallet) - left_lamports
    stage.pay(play.wallet, play.cold_wallet, max(1, lamports))
    try:
        await _ever()
    finally:
        stage.pay(stage.faucet, wallet, max(1, lamports))


@hazard
async def spoilt_fuses(play, dice):
    """A program owns them, so they can pay no fee."""
    play.assign_fuses(play.net.program_id)
    try:
        await _ever()
    finally:
        play.assign_fuses(Pubkey.default())


@hazard
async def kill(play, dice):
    await play.daemon.kill()


@hazard
async def kill_at_journal_write(play, dice):
    play.daemon.disk.kill_at_journal_write(dice.randint(1, 20), dice.choice(("before", "after")))


@hazard
async def stop(play, dice):
    play.daemon.process.terminate()


@hazard
async def suspension(play, dice):
    process = play.daemon.process
    if process.alive:
        process.suspend()
    try:
        await _ever()
    finally:
        process.wake()


@hazard
async def cut_off(play, dice):
    play.daemon.set_online(False)
    try:
        await _ever()
    finally:
        play.daemon.set_online(True)


@hazard
async def bad_disk(play, dice):
    name, value = dice.choice((("full", True), ("commit_s", 0.3), ("commit_s", 25)))
    with _set(play.daemon.disk, name, value):
        await _ever()


@hazard
async def clock_jump(play, dice):
    play.daemon.clock.booted_at += dice.choice((-7_200, -30, 30, 7_200))


@hazard
async def worker_crash(play, dice):
    for worker in play.daemon.process.threads[1:]:  # the first is the ledger's
        worker.cancel()


@hazard
async def pause(play, dice):
    marker = play.daemon.variables["state_dir"] / "paused"
    marker.touch()
    try:
        await _ever()
    finally:
        marker.unlink()


@hazard
async def reload(play, dice):
    await play.reload(**dice.choice(_RELOADS))


@hazard
async def restore(play, dice):
    """Of a backup from before the storm."""
    await play.daemon.kill()
    await play.daemon.command("restore", play.backup)


@hazard
async def second_daemon(play, dice):
    """With the same key and new books, until it is killed."""
    other = play.scene.prepare(**play.variables)
    await other.start()
    try:
        await _ever()
    finally:
        other.process.kill()


@hazard
async def withdrawal(play, dice):
    """The same signed slip is handed over until the daemon says how it ended."""
    with suppress(ChainError):
        async with Node([play.net.rpc_url]) as node:
            terms = await withdrawals.quote(node, play.wallet, play.cold_wallet)
        slip = withdrawals.sign(play.wallet, terms, dice.randrange(1_000_000, 9_000_000))
        for _ in range(2):
            with suppress(OSError, Refused):
                await play.daemon.ask("withdraw", arguments=slip)
            await asyncio.sleep(dice.uniform(0, 3))
