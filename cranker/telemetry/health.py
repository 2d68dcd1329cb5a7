"""Whether the daemon is alive, and whether it could turn a run now."""

from collections.abc import Sequence
from dataclasses import dataclass

from cranker.chain.replies import EndpointView
from cranker.model.reasons import MEANING, Reason
from cranker.model.snapshot import Snapshot

# The engine hears a tick every second, so a silence this long is a hang and not a busy machine.
SILENCE_LIMIT_S = 15.0


@dataclass(slots=True)
class Health:
    """Health and readiness. Each `why_` method lists the faults, so an empty list means none."""

    dry_run: bool = False
    last_event_at: float | None = None
    scan_trouble: str | None = "the first scan for runs has not finished"
    stopping: bool = False

    def why_unhealthy(self, now: float) -> list[str]:
        if self.last_event_at is None:
            return ["the daemon is starting"]
        silence_s = now - self.last_event_at
        if silence_s > SILENCE_LIMIT_S:
            return [f"the engine has seen no event for {silence_s:.0f} s"]
        return []

    def why_unready(
        self, now: float, snapshot: Snapshot, endpoints: Sequence[EndpointView]
    ) -> list[str]:
        causes = self.why_unhealthy(now)
        if not any(endpoint.healthy for endpoint in endpoints):
            problems = ", ".join(f"{endpoint.label}: {endpoint.problem}" for endpoint in endpoints)
            causes.append(f"no RPC endpoint is healthy ({problems})")
        if self.scan_trouble is not None:  # after the endpoints, whose state is never old
            causes.append(self.scan_trouble)

        reasons = [snapshot.halt] if snapshot.halt and snapshot.halt is not Reason.STANDBY else []
        if self.stopping:
            reasons.append(Reason.STOPPING)
        if not self.dry_run:
            if not snapshot.wallets:
                causes.append("no wallet's balance is known yet")
            elif all(wallet.low for wallet in snapshot.wallets.values()):
                reasons.append(Reason.WALLET_LOW)
        return causes + [MEANING[reason] for reason in dict.fromkeys(reasons)]
