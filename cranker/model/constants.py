"""Solana's limits, units and the like, for the parts that may not import each other."""

LAMPORTS_PER_SOL = 10**9
# The least that can pay a fee moves with the fees and funds no fuse, so it is never advised.
ADVISED_FUNDS = "0.1 SOL"
MAX_COMPUTE_UNITS = 1_400_000  # of one transaction
MAX_LOADED_BYTES = 64 * 2**20  # of account data, in one transaction
WINDOW_SLOTS = 4  # that one leader makes in a row
# How long before they run a leader is given its turns. More would crowd out copies, and some
# providers reach the next leader no sooner.
LEAD_SLOTS = 2
MAX_BUNDLE_TRANSACTIONS = 5

BYTES_A_CALL = 50_000  # what a provider that bills for bytes sends for the price of one call

MINUTE_S = 60
HOUR_S = 3_600

# The least that work waits for another daemon with the key, before a standby takes it over.
STANDBY_PATIENCE_S = 10.0

LOCK_NAME = "ledger.lock"  # in the state folder
