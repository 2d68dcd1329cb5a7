"""Every tuning constant of the engine, with its reason. Names carry the units."""

from cranker.model.reasons import Reason

# Runs
REVIEW_S = 0.5  # between looks at which runs are worth working on
ACTIVE_RUNS = 32  # their heads fit one read, and their copies fit rehearsal's memory
PLAN_LEAD_TURNS = 200  # beyond twice those in flight: a ladder's worth
QUEUED_PLAN_TURNS = 32  # enough to bid and start on; more would starve the runs being turned
STRANDED_READS = 4  # of a head that stays short of the plan, which was then made on a dead fork
STALE_HEAD_S = 2.0  # longer than a skipped window; no money is spent on an older head
SHORT_RUN_TURNS = 120  # a run with no more left is soon gone, whereas a long one can wait
SHORT_RUN_WORTH = 2.0  # so it goes ahead of a long one that pays up to this many times as much
INCUMBENT_WORTH = 1.25  # a change of run costs a slot, so the new one must be clearly better
SLOW_READS, SLOW_SHARE = 20, 0.7  # a run is slow below this share of the limit, over so many reads

# Back-offs
REST_GROWTH = 3  # for each setback in a row
RESTS_S = {  # the first and the longest
    Reason.BACKED_OFF: (3.0, 7_200.0),
    Reason.OUTBID: (10.0, 640.0),
    Reason.STALLED: (2.0, 30.0),  # trying costs only calls
    Reason.PRICE_FLOOR: (3.0, 30.0),
    Reason.UNPAID: (10.0, 810.0),  # trying costs one fee
    # These end early when the fee, the budget or the program changes.
    Reason.BELOW_FEE: (300.0, 300.0),
    Reason.UNDERFUNDED: (300.0, 300.0),
    Reason.WOULD_FAIL: (600.0, 600.0),
    Reason.TOO_COSTLY: (600.0, 600.0),
}
RUN_STAKE_FEES = 12  # lost, net, before a run rests
OPENER_STAKE_FEES = 48  # several runs' worth, so that one bad run does not rest all the others
CREDIT_FEES = 128  # past profit must not pay for a steady loss
RUN_STRIKES = 8
OPENER_STRIKES = 5  # four minutes, and no more: a rival can earn an honest opener its strikes
UNPAID_OPENERS = 3  # whose runs must fail to pay, with none paying, before all sending stops

# Time and capacity, until they have been measured
FIRST_SLOT_S = 0.4
FIRST_ACCOUNT_UNITS = 20_000_000  # mainnet's; a leader that is given too much keeps it
LEAST_ACCOUNT_UNITS = 12_000_000  # the pace of sends starts from this, since haste makes gaps
CAPACITY_SLACK_UNITS = 100_000  # a slot shows only a lower bound, and like turns differ a little
MEASURED_SLOTS = 16  # four leaders' worth, so that no one of them decides an estimate
GUESSED_SLOTS = 8  # that the clock runs on with no news: a skipped window, and the next

# The rule
RPC_WAY_S = 0.03  # from a node to a leader whose distance is not known
FILLING_SLOTS = 0.6  # in which a leader runs what waited for the slot
LATE_SLOTS = 0.6  # by which a send may be later than its distance explains
BATCH_SLOTS = 0.25  # the same for a builder, whose batch ends within this
USEFUL_SLOTS = 0.25  # a new line counts on the slot in progress if it has this much of it
FEED_MARGIN_S = 0.005  # too late costs part of a slot, but too early costs all of it
BURST_S = 0.025  # of a route's rate, that goes out at one wake
DIRECT_SPACING_S = 0.004  # between turns that a leader runs as they arrive; above a link's jitter
FED_SPACING_S = 0.002  # a builder sorts each batch, and a late turn is dropped with its slot
DIRECT_CREDIT_S = 0.05  # of a leader's rate that may be saved up, since it counts by the 100 ms
LEAST_INTERVAL_S = 0.002  # between sends: what the event loop's timers can keep
OVERDRIVE = 1.3  # sends by RPC for each one that the leader takes, until a backlog waits there
COPY_SPREAD_S = 0.06  # outages last about 50 ms, and a copy should outlast one
LEAST_DIRECT_COPIES = 2  # they cost no call, and leaders lose some of what QUIC delivered
RACING_COPIES = 4  # the least by RPC, since one gap lets a rival back in
MOST_COPIES = 8
STRETCH_AT_GAP, STRETCH_AT_WIN = 1.2, 0.996  # of the spacing: steady at one gap in fifty
UNSTRETCHED_GAPS = 2  # may come of a busy machine, and wider spacing keeps a line exposed longer
GAP_SLOTS = 2  # of profit that a gap costs: the rest of its slot, and the new start
LEAST_SEND_LAMPORTS = 10  # a send that no provider bills still takes time and bandwidth
CLEAN_SENDS = 30  # assumed, so that a gap right at the start does not prove a hopeless link
LOSS_MEMORY = 0.999  # for each slot of work

# The record
RECORD_WINDOWS = 256  # a verdict on a leader, client or route is tried again after these
CLOSING_SLOTS = 4  # after a window, by when its reads are in
REPORTING_SLOTS = 32  # and its statuses, even from a slow node
FEED_WINDOWS, FEED_SHARE = 6, 1 / 3  # feeding in vain costs 8%, and failing to feed 70%
SENDS_PER_GAP = 40  # exposed ones; loss makes a gap in some 300, and disorder in 10
MOST_CAUTION, CAUTION_GROWTH = 3, 3  # of the spacing, which then outlasts a bad link's jitter
DOUBT_WINDOWS = 4  # served by RPC too, after one that swallowed direct sends; doubled for each more
ROUTE_WINDOWS = 3  # on which a route is judged against bundles; one leader may be full
BUNDLE_ADVANTAGE = 1.1  # bundles pay tips, so they must land clearly more

# Prices
SHAPED_PACKS = 32  # that a line's one shape is made for; a larger one later ends the line
STAGED_RESTART_SLOTS = 0.2  # of profit that a new ladder costs at a window's boundary
RPC_RESTART_SLOTS = 0.5  # the same by RPC
RIVAL_RESTART_SLOTS = 1.0  # more in a race, since a restart may let a rival back in
SPONSORED_CEILING_MICROLAMPORTS = 10_000
BIDS_PER_LIMIT = 100  # however rich the reward, one fee stays a small part of the hour's limit

# Floors
SAMPLE_READS = 2  # with nothing landed, before a block is read; one may be a lost send
GUESS_READS = 6  # at one price, more than one leader, before a higher one is guessed
STALLED_READS = 10  # more than two leaders, so the operator is told
HOPELESS_READS = 20  # at the highest price worth trying, after which runs rest
GUESS_GROWTH, GUESS_SHARE = 2, 0.75  # of the rank, up to this share of the ceiling
FLOOR_MARGIN = 1 + 1 / 32  # above a sampled rank, which moves from block to block
FLOOR_MEMORY_SLOTS = 64  # for each leader that turned us away; then a lower price is tried

# Rivals
PIPELINING_TURNS = 3  # a slot; a rival that waits to see each turn cannot reach this
CONTESTED_SLOTS = 4  # since a rival's last win
RIVAL_MEMORY_SLOTS = 150  # without its win, before a lower price is tried; that can cost ten slots
RIVAL_MEMORY_GROWTH = 3  # each time that it comes back
RIVAL_MARGIN_MICROLAMPORTS = 450  # its price may have been sampled at the foot of a ladder
RACE_SLOTS = 2.5  # of a pipeline's turns, that may be stale before ours are ahead of it
CHASE_SPEED = 2.5  # sends for each turn that it takes, until we are ahead
SPARE_FAILURES = 2
CHASES = 3  # of a pipeline, that may fail before a run is backed off
FRUITLESS_READS = 25  # in which only rivals win, after which a run gives up its place
RIVAL_SAMPLE_S, DRY_RUN_SAMPLE_S = 1.0, 10.0
EMPTY_SAMPLE_S = 0.3  # a rival's turns show in history once they are confirmed
BLIND_S = 3.0  # of samples that show no price, before a pipeline is raced without one

# Money
FUSE_REST_SLOTS = 8  # both leaders that hold a broken line have then emptied their queues
SPARE_FUSES = 3  # kept ready: one for the next ladder, and two for gaps while more are funded
FUNDED_AT_ONCE = 6
FLOATS_PER_LIMIT = 6  # one float leaves room in the limit for others
KEEPING_LINES = 3  # whose fuses keep their rewards, that must fit in what the limit has free
SURPLUS_FEES = 16  # that a line may put at risk until its first turn hands them to the wallet
COLLECTED_FEES = 100  # a surplus that is worth a fee of its own to collect
LOW_WALLET_FEES = 2  # below these a wallet could be refused every order and yet never be named
BLOCKHASH_SLOTS = 200  # a blockhash's life, with room for skipped slots
EPOCH_PAUSE_SLOTS = 12  # before an epoch, in which a quote may not hold: more than is signed ahead
BUSY_REQUOTE_S, IDLE_REQUOTE_S = 1.0, 300.0
TRUSTED_QUOTE_S = 3.0  # for what a wallet signs, where no balance bounds the fee
SURCHARGE_S = 300.0  # then the node's quote is believed again
URGENT_AUDIT_S, BUSY_AUDIT_S, LOW_WALLET_AUDIT_S = 0.2, 5.0, 15.0
RESOLVING_S = 3.0  # what has not landed by then is held until it expires
ERRAND_RESEND_S = 3.0  # the longest wait before a wallet's own transaction is sent again

# Settling
SETTLE_PRICE_MICROLAMPORTS = 25_000  # the most, which doubles its fee
SETTLE_TRIES, SETTLE_RETRY_S = 3, 120.0
