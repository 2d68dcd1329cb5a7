"""The interface that every route implements."""

from collections.abc import Sequence
from typing import Protocol


class Carrier(Protocol):
    async def send(self, wires: Sequence[bytes], *, next_leader_only: bool = False) -> None:
        """Hand signed transactions over, in order. Returning does not mean that they will land.

        Raises a ChainError if they did not go, and never waits for a rate limit. Only a route
        that chooses its leaders can honour `next_leader_only`.
        """

    @property
    def interval_s(self) -> float:
        """The least time between sends; zero if no limit is known."""

    @property
    def usable(self) -> bool:
        """Whether a send made now could reach a leader. Cheap enough to ask before each one."""

    @property
    def calls_per_send(self) -> int:
        """The paid RPC calls that one send costs."""
