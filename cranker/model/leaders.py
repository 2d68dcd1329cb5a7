"""What is known of a leader's window before it opens."""

from msgspec import Struct

UNKNOWN_CLIENT = "unknown"


class Window(Struct, frozen=True):
    """Two windows with the same `address` share one connection, and perhaps one queue."""

    first_slot: int
    leader: str  # its identity
    client: str  # one of a few short labels, safe for a metric
    address: str  # "" if it cannot be dialled
    connection: int  # 0 while none is live; otherwise a number that changes with each new one
    one_way_s: float  # half the measured round trip; 0 if unknown
    interval_s: float  # the least mean time between streams
