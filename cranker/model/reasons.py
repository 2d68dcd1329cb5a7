"""Every reason for which a run is not turned."""

from enum import StrEnum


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
    WALLET_LOW = "wallet_low"
    HOURLY_LOSS_LIMIT = "hourly_loss_limit"
    TOTAL_LOSS_LIMIT = "total_loss_limit"
    SPONSOR_BUDGET = "sponsor_budget"
    UNPAID = "unpaid"
    LEDGER = "ledger"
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
    Reason.BACKED_OFF: "it, or its opener, has lost us money, so it is tried ever more rarely",
    Reason.OUTBID: "rivals outbid or outrun any price that its reward and CRANKER_MAX_PRICE allow",
    Reason.PRICE_FLOOR: "blocks are full at a price that its reward or CRANKER_MAX_PRICE rules out",
    Reason.WALLET_LOW: "no wallet can pay a fee; fund one",
    Reason.HOURLY_LOSS_LIMIT: "another fee could exceed CRANKER_MAX_LOSS_PER_HOUR",
    Reason.TOTAL_LOSS_LIMIT: "another fee could exceed CRANKER_MAX_LOSS; raise it to go on",
    Reason.SPONSOR_BUDGET: "another fee could exceed CRANKER_SPONSOR_BUDGET_PER_HOUR",
    Reason.UNPAID: "turns succeeded but the wallet was not paid; find out why, then restart",
    Reason.LEDGER: "the ledger cannot be written",
    Reason.DRY_RUN: "it would be turned, but this is a dry run",
    Reason.STOPPING: "the daemon is shutting down",
}
