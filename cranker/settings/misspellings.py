"""Finds what pydantic-settings passes over: misspelt names."""

import re
from collections.abc import Mapping
from difflib import SequenceMatcher

from cranker.settings.model import PREFIX, VARIABLES

# What Kubernetes injects for a Service whose name starts with "cranker".
_SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_\w+)?)")
_TO_UNDERSCORES = str.maketrans("-.", "__")


def is_meant_for_us(name: str, value: str) -> bool:
    """Whether a variable that is not one of ours was probably meant to be."""
    name = name.translate(_TO_UNDERSCORES)
    if _SERVICE_LINK.fullmatch(name) or (name.endswith("_PORT") and "://" in value):
        return False
    if name.startswith(PREFIX):
        return True
    return _likeness(name[: len(PREFIX)], PREFIX) >= 0.7 and any(
        _likeness(name, real) >= 0.88 for real in VARIABLES
    )


def nearest(name: str, given: Mapping[str, str]) -> tuple[str, bool]:
    """The real variable most like this name, and whether the name is a slip for it."""
    name = name.translate(_TO_UNDERSCORES)
    stem = name.removeprefix(PREFIX)

    def closeness(real: str) -> float:
        words, real_words = set(stem.split("_")), set(real.removeprefix(PREFIX).split("_"))
        likeness = max(
            _likeness(stem, real.removeprefix(PREFIX)),
            0 if name.startswith(PREFIX) else _likeness(name, real),
        )
        # Words added or reordered, as in MAX_LOSS_SOL, while the real one is left unset.
        reworded = real_words <= words and real not in given
        return max(likeness, 0.75 + len(real_words) / 100) if reworded else likeness

    real = max(VARIABLES, key=closeness)
    return real, closeness(real) >= 0.75


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, one, other).ratio()
