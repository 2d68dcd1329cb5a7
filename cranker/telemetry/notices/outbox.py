"""The notices that wait for one service, and when it may next be sent to."""

from msgspec import Struct

from cranker.model.backoff import backoff_s

BURST, SPACING_S = 10, 600.0  # so many messages at once, and then one in each such time
MOST_WAITING = 12

_FIRST_RETRY_S = 5.0


class Outbox(Struct):
    waiting: list[str] = []
    dropped: int = 0
    booked_until: float = 0.0  # each message takes up SPACING_S
    failures: int = 0
    retry_at: float = 0.0

    def post(self, notice: str) -> None:
        self.waiting.append(notice)
        if len(self.waiting) > MOST_WAITING:
            del self.waiting[0]
            self.dropped += 1

    def message(self, now: float) -> list[str]:
        """All that waits, if it is due. Report how its delivery ended before asking again."""
        # The clock may have been set back.
        self.booked_until = min(self.booked_until, now + BURST * SPACING_S)
        self.retry_at = min(self.retry_at, now + SPACING_S)
        due = now >= max(self.retry_at, self.booked_until - (BURST - 1) * SPACING_S)
        if not (due and self.waiting):
            return []
        return [f"Older notices left out: {self.dropped}."] * bool(self.dropped) + self.waiting

    def delivered(self, message: list[str], now: float) -> None:
        self.waiting = [notice for notice in self.waiting if notice not in message]
        self.dropped = self.failures = 0
        self.booked_until = max(self.booked_until, now) + SPACING_S

    def failed(self, now: float) -> None:
        self.failures += 1
        self.retry_at = now + backoff_s(self.failures, _FIRST_RETRY_S, SPACING_S)
