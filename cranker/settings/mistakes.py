"""Finds what pydantic-settings passes over: misspelt names, and unreadable lines in `.env`."""

import io
import re
from collections.abc import Mapping
from difflib import SequenceMatcher

from dotenv.parser import parse_stream
from dotenv.variables import Variable, parse_variables

from cranker.settings.model import PREFIX, VARIABLES

# What Kubernetes injects for a Service whose name starts with "cranker".
_SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_\w+)?)")
_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)
_TO_UNDERSCORES = str.maketrans("-.", "__")


def sound_lines(text: str, environment: Mapping[str, str], max_chars: int) -> tuple[str, list[str]]:
    """A `.env` less its bad lines, and a fault for each of those that concerns our variables."""
    kept, faults = [], []
    lengths: dict[str, int] = {}  # once references are filled in, which can double them each line
    for binding in parse_stream(io.StringIO(text)):
        source = binding.original.string
        line = binding.original.line + source[: len(source) - len(source.lstrip())].count("\n")
        name, value = binding.key or "", binding.value or ""
        unreadable = binding.error or (name and binding.value is None)
        # An unclosed quote swallows the lines after it, and a lost line end joins two.
        swallowing = re.search(rf"{PREFIX}\w+=", value)
        if unreadable or swallowing or (name and not _NAME.fullmatch(name)):
            if ours := re.search(rf"{PREFIX}[A-Z_]{{1,32}}", source.upper()):
                cure = "write NAME=value on a line of its own, and close any quote"
                faults.append(f"line {line}: cannot read {ours[0]}; {cure}")
            continue
        references = [atom for atom in parse_variables(value) if isinstance(atom, Variable)]
        if name.upper() in VARIABLES and any(
            each.default is None and each.name not in lengths and each.name not in environment
            for each in references
        ):
            faults.append(f"line {line}: {name} refers to a variable that is not set; set that")
        lengths[name] = len(value) + sum(lengths.get(each.name, 0) for each in references)
        if lengths[name] > max_chars:
            faults.append(f"line {line}: {name} grows past {max_chars} characters; shorten it")
        else:
            kept.append(source)
    return "".join(kept), faults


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
