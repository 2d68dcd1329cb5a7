"""Solana's limits and the units of time, for the parts that may not import each other."""

LAMPORTS_PER_SOL = 10**9
MAX_COMPUTE_UNITS = 1_400_000  # of one transaction
MAX_LOADED_BYTES = 64 * 2**20  # of account data, in one transaction
WINDOW_SLOTS = 4  # that one leader makes in a row

MINUTE_S = 60
HOUR_S = 3_600
