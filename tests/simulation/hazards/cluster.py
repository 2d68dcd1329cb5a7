"""Faults of the nodes, the cluster and the program."""

import asyncio

from cranker.localnet.faults import ClusterFaults, EndpointFaults
from tests.simulation import strangers
from tests.simulation.hazards.spells import ever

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


async def _switch_on(net, switches, endpoint=0):
    defaults = EndpointFaults(), ClusterFaults()
    off = {n: getattr(each, n) for n in switches for each in defaults if hasattr(each, n)}
    await net.set_faults(endpoint, **switches)
    try:
        await ever()
    finally:
        await net.set_faults(endpoint, **off)


async def endpoint_fault(play, dice):
    await _switch_on(play.net, dice.choice(_ENDPOINT_FAULTS), dice.randrange(play.draw.endpoints))


async def second_endpoint_fault(play, dice):
    await endpoint_fault(play, dice)


async def no_history(play, dice):
    play.books_may_be_blind = True
    switches = {"no_history": True, "hidden_statuses": dice.choice((0.0, 0.2))}
    await _switch_on(play.net, switches if play.draw.has_history else {"hidden_statuses": 0.2})


async def cluster_fault(play, dice):
    await _switch_on(play.net, dice.choice(_CLUSTER_FAULTS))


async def no_ops(play, dice):
    await _switch_on(play.net, {"no_ops": dice.choice((0.2, 1.0))})


async def rewards_withheld(play, dice):
    await _switch_on(play.net, {"withhold_rewards": True})


async def costlier_turns(play, dice):
    run, _ = await strangers.open_bait(play.net)
    extra = dice.choice((260, 1_000, 50_000))
    await _switch_on(play.net, {"extra_units": extra, "extra_units_runs": [str(run)]})


async def rent_change(play, dice):
    await play.net.change_rent(dice.choice((2_575, 5_080, 6_960)))


async def fee_change(play, dice):
    """As an epoch begins, which is the only time that a cluster changes its fees."""
    cluster = play.net.cluster
    while (await cluster.next_block()).epoch == cluster.bank.block.epoch:
        pass
    await play.net.set_faults(resource_fee=dice.choice((0, 2, 10)))


async def misquoted_fees(play, dice):
    play.net.referee.misquoted = True
    switches = {"stale_fee_quotes": True, "resource_fee": dice.choice((10, 240))}
    await asyncio.gather(*(_switch_on(play.net, switches, n) for n in range(play.draw.endpoints)))


async def lost_sends(play, dice):
    """By every route, so that calls earn nothing."""
    switches = {"drop_sends": 1.0, "udp_blocked": True, "bundles_down": True}
    await asyncio.gather(*(_switch_on(play.net, switches, n) for n in range(play.draw.endpoints)))


async def upgrade(play, dice):
    await play.net.upgrade_program(dice.choice((1, 2)))
