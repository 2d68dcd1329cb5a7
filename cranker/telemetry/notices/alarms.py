"""When a trouble, and its end, is worth a notice. Times are Unix seconds."""

from collections.abc import Mapping

from msgspec import Struct

_CALM_S, _LONGEST_CALM_S = 5.0, 3_600.0
_FLAPS_FORGOTTEN_S = 6 * 3_600.0


class Trouble(Struct, frozen=True):
    text: str
    ending: str  # said when it is over
    patience_s: float = 0.0  # one that ends sooner is never told
    extent: int = 0  # it is told again whenever this grows


class _Alarm(Struct):
    trouble: Trouble
    since: float | None
    seen_at: float
    told: bool = False
    endings: int = 0


class Alarms(Struct):
    by_name: dict[str, _Alarm] = {}

    def step(self, troubles: Mapping[str, Trouble], now: float, *, sure: bool = True) -> list[str]:
        """The notices that are due. Unless `sure`, a trouble that is absent may not be over."""
        notices = []
        for name, trouble in troubles.items():
            alarm = self.by_name.setdefault(name, _Alarm(trouble, None, now))
            since = now if alarm.since is None else min(alarm.since, now)
            worse = trouble.extent > alarm.trouble.extent
            alarm.trouble, alarm.since, alarm.seen_at = trouble, since, now
            if now - since >= trouble.patience_s and (worse or not alarm.told):
                alarm.told = True
                notices.append(trouble.text)
        for name, alarm in list(self.by_name.items()):
            if name in troubles:
                continue
            alarm.seen_at = min(alarm.seen_at, now) if sure else now
            calm_s = now - alarm.seen_at
            # One that keeps coming back must stay away ever longer to count as over.
            needed_s = min(_LONGEST_CALM_S, _CALM_S * 4**alarm.endings) if alarm.told else _CALM_S
            if alarm.since is not None and calm_s >= needed_s:
                if alarm.told:
                    notices.append(alarm.trouble.ending)
                    alarm.endings += 1
                alarm.since, alarm.told = None, False
            elif calm_s >= _FLAPS_FORGOTTEN_S:
                del self.by_name[name]
        return notices
