"""Gathers the variables from the environment and `.env`, and finds the misspelt ones."""

import io
import re
from collections.abc import Mapping
from difflib import SequenceMatcher
from pathlib import Path

from dotenv.parser import parse_stream
from dotenv.variables import Variable, parse_variables

from cranker.chain.files import UnreadableFile, read_small_text
from cranker.settings.model import PREFIX, VARIABLES

MAX_ENV_FILE_BYTES = 2**20

# What Kubernetes injects for a Service whose name starts with "cranker".
_SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_\w+)?)")
_QUOTED = re.compile(r"""(?:"([^"]*)"|'([^']*)'|\u201c(.*)\u201d|\u2018(.*)\u2019)\s*(?:#.*)?""")
_NAME = re.compile(r"\w{1,64}", re.ASCII)


def clean(value: str) -> str:
    """Docker's and systemd's environment files pass quotes and trailing comments through."""
    value = value.strip()
    if quoted := _QUOTED.fullmatch(value):
        return next(part for part in quoted.groups() if part is not None).strip()
    return re.split(r"(?:^|\s)#", value, maxsplit=1)[0].strip()


def read_env_file(path: Path, environment: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """The file's variables, and a line for each fault that may hide one of ours."""
    try:
        # A virtual environment may have this name. A broken link is a file that has gone missing.
        if path.is_dir() or not (path.exists() or path.is_symlink()):
            return {}, []
        text = read_small_text(path, MAX_ENV_FILE_BYTES)
    except OSError:
        return {}, [f"{path} cannot be looked for; start in a folder that this user may enter"]
    except UnreadableFile as error:
        return {}, [f"{path} {error}; repair it, or move it away"]

    variables: dict[str, str] = {}
    faults = []
    for binding in parse_stream(io.StringIO(text)):
        source = binding.original.string
        line = binding.original.line + source[: len(source) - len(source.lstrip())].count("\n")
        name, value = binding.key or "", binding.value or ""
        unreadable = binding.error or (name and binding.value is None)
        # An unclosed quote swallows the lines after it, and a lost line end joins two.
        swallowing = re.search(rf"{PREFIX}\w+=", value)
        if unreadable or swallowing or (name and not _NAME.fullmatch(name)):
            if ours := re.search(rf"{PREFIX}[A-Z_]{{1,32}}", source.upper()):
                faults.append(
                    f"{path}, line {line}: cannot read {ours[0]}; "
                    "write NAME=value on a line of its own, and close any quote"
                )
        elif name:
            known = {**variables, **environment}
            atoms = list(parse_variables(value))
            if name.upper() in VARIABLES and any(
                isinstance(atom, Variable) and atom.default is None and atom.name not in known
                for atom in atoms
            ):
                faults.append(
                    f"{path}, line {line}: {name} refers to a variable that is not set; set that"
                )
            variables[name] = "".join(atom.resolve(known) for atom in atoms)[:MAX_ENV_FILE_BYTES]
    return variables, faults


def is_meant_for_us(name: str, value: str) -> bool:
    """Whether a variable that is not one of ours was probably meant to be."""
    if _SERVICE_LINK.fullmatch(name) or (name.endswith("_PORT") and "://" in value):
        return False
    if name.startswith(PREFIX):
        return True
    return _likeness(name[: len(PREFIX)], PREFIX) >= 0.7 and any(
        _likeness(name, real) >= 0.88 for real in VARIABLES
    )


def nearest(name: str, given: Mapping[str, str]) -> tuple[str, bool]:
    """The real variable most like this name, and whether the name is a slip for it."""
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
