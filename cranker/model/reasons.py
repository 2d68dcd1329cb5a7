"""Every reason for which a run is not turned, or is turned slowly."""

from enum import StrEnum

TURNING = "turning"  # the status of a run that no reason holds back


class Reason(StrEnum):
    NOT_RUNNING = "not_running"
    UNDERFUNDED = "underfunded"
    OTHER_SHARD = "other_shard"
    DENIED = "denied"
    BELOW_FEE = "below_fee"
    WOULD_FAIL = "would_fail"
    TOO_COSTLY = "too_costly"
    PLANNING = "planning"
    QUEUED = "queued"
    BACKED_OFF = "backed_off"
    OUTBID = "outbid"
    PRICE_FLOOR = "price_floor"
    STALLED = "stalled"
    WALLET_LOW = "wallet_low"
    NO_FUSE = "no_fuse"
    HOURLY_LOSS_LIMIT = "hourly_loss_limit"
    TOTAL_LOSS_LIMIT = "total_loss_limit"
    SPONSOR_BUDGET = "sponsor_budget"
    UNSETTLED = "unsettled"
    UNPAID = "unpaid"
    CALL_BUDGET = "call_budget"
    LEDGER = "ledger"
    PAUSED = "paused"
    STANDBY = "standby"
    CATCHING_UP = "catching_up"
    DRY_RUN = "dry_run"
    STOPPING = "stopping"


MEANING = {
    Reason.NOT_RUNNING: "the run is complete or cancelled",
    Reason.UNDERFUNDED: "its budget cannot pay the next turn",
    Reason.OTHER_SHARD: "it belongs to another shard",
    Reason.DENIED: "the allow and deny lists exclude its model or opener",
    Reason.BELOW_FEE: "its reward does not cover the fee and CRANKER_MIN_PROFIT",
    Reason.WOULD_FAIL: "its next turn would fail, or would not pay",
    Reason.TOO_COSTLY: "finding its sections takes more simulations than it is worth",
    Reason.PLANNING: "its next turn or its fee is still being worked out",
    Reason.QUEUED: "other runs, paying as much or more, fill the wallets, the sends or the blocks",
    Reason.BACKED_OFF: "its turns, or its opener's, lost or failed, so it waits, longer each time",
    Reason.OUTBID: "rivals outbid or outrun any price that its reward and CRANKER_MAX_PRICE allow",
    Reason.PRICE_FLOOR: "blocks are full at a price that its reward or CRANKER_MAX_PRICE rules out",
    Reason.STALLED: "nothing that is sent lands: the node loses it, or blocks are full",
    Reason.WALLET_LOW: "no wallet can pay a fee and fund a fuse",
    Reason.NO_FUSE: "every fuse is in use, or rests until leaders have dropped what it signed",
    Reason.HOURLY_LOSS_LIMIT: "another fee could exceed CRANKER_MAX_LOSS_PER_HOUR",
    Reason.TOTAL_LOSS_LIMIT: "another fee could exceed CRANKER_MAX_LOSS; raise it to go on",
    Reason.SPONSOR_BUDGET: "another fee could exceed CRANKER_SPONSOR_BUDGET_PER_HOUR",
    Reason.UNSETTLED: (
        "transactions that have yet to end, ours or another daemon's, fill a limit, "
        "and free it as they end"
    ),
    Reason.UNPAID: "several openers' runs paid no reward, so one turn is tried now and then",
    Reason.CALL_BUDGET: (
        "calls and downloads that earned nothing have used up CRANKER_CALL_BUDGET_PER_HOUR; "
        "it tries again in a few minutes"
    ),
    Reason.LEDGER: "the ledger cannot be written",
    Reason.PAUSED: "the daemon is paused; `cranker resume` lets it send again",
    Reason.STANDBY: "another daemon is turning with this key, or was a moment ago",
    Reason.CATCHING_UP: "the key's past is still being read, and may have reached a loss limit",
    Reason.DRY_RUN: "it would be turned, but this is a dry run",
    Reason.STOPPING: "the daemon is shutting down",
}


class Slowdown(StrEnum):
    PROBING = "probing"
    SEND_RATE = "send_rate"
    SHARED = "shared"
    RIVALS = "rivals"
    FULL_BLOCKS = "full_blocks"
    GAPS = "gaps"
    LIMITS = "limits"
    PLANNING = "planning"


SLOWDOWN_MEANING = {
    Slowdown.PROBING: "its turns are found by simulation, one at a time",
    Slowdown.SEND_RATE: "the route takes too few sends a second",
    Slowdown.SHARED: "other runs take a share of its wallet or of the blocks",
    Slowdown.RIVALS: "rivals take some of its turns",
    Slowdown.FULL_BLOCKS: "some blocks have no room at the price that pays best",
    Slowdown.GAPS: "turns are lost or overtaken on the way to the leader",
    Slowdown.LIMITS: "a loss limit, a back-off or the wallet's balance allows few turns in flight",
    Slowdown.PLANNING: "its turns are worked out more slowly than they could be sent",
}
