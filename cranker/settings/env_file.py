"""Reads `.env`, and finds the mistakes in it that dotenv passes over and that may hide a limit."""

import io
import logging
import os
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from pathlib import Path

from dotenv import dotenv_values

from cranker.chain.files import REPLACED, UNREADABLE_CHARACTER, UnreadableFile, read_small_text
from cranker.settings.model import ALL_VARIABLES, PREFIX, VARIABLES
from cranker.settings.values import unquoted

MAX_ENV_FILE_BYTES = 2**20

# One line, or several if a quoted value spans them.
_QUOTED = r""" "(?:\\[\s\S]|[^"\\])*" | '(?:\\[\s\S]|[^'\\])*' """
_STATEMENT = re.compile(rf"(?: [^=#\n]* = [^\S\n]* (?:{_QUOTED}) )? .* \n?", re.VERBOSE)
_REFERENCE = re.compile(r"\$\{(?P<name>[^{}:]*)(?::-(?P<default>[^{}]*))?\}")
_NAME = re.compile(r"[\w.-]{1,64}", re.ASCII)

logging.getLogger("dotenv").setLevel(logging.ERROR)  # we say which lines cannot be read


def read_env_file(path: Path) -> tuple[dict[str, str], list[str]]:
    """The variables, and a line for each fault."""
    try:
        # A virtual environment may have this name. A broken link is a file that went missing.
        if path.is_dir() or not (path.exists() or path.is_symlink()):
            return {}, []
        text = read_small_text(path, MAX_ENV_FILE_BYTES)
    except OSError:
        return {}, [f"{path} cannot be looked for; start in a folder that this user may enter"]
    except UnreadableFile as error:
        return {}, [f"{path} {error}; repair it, or move it away"]
    variables: dict[str, str] = {}
    faults = []
    for line, statement in _statements(text):
        try:
            variables |= _assigned(statement, ChainMap(os.environ, variables))
        except ValueError as fault:
            faults.append(f"{path}, line {line}: {fault}")
    return variables, faults


def _statements(text: str) -> Iterator[tuple[int, str]]:
    line = 1
    for match in _STATEMENT.finditer(text):
        if match[0].strip() and not match[0].lstrip().startswith("#"):
            yield line, match[0]
        line += match[0].count("\n")


def _assigned(statement: str, known: Mapping[str, str]) -> dict[str, str]:
    """Empty for a bad statement that is some other tool's."""
    parsed = dotenv_values(stream=io.StringIO(statement), interpolate=False)
    name, value = next(iter(parsed.items()), ("", None))
    named = len(parsed) == 1 and _NAME.fullmatch(name) and name in statement.partition("=")[0]
    # An unclosed quote swallows the lines after it, and a lost line end joins two.
    if value is None or not named or re.search(rf"{PREFIX}\w+=", value):
        if ours := re.search(rf"{PREFIX}[A-Z_]{{1,32}}", statement.upper()):
            cure = "write NAME=value on a line of its own, and close any quote"
            raise ValueError(f"cannot read {ours[0]}; {cure}")
        if REPLACED in statement:  # nobody can tell whose it is
            raise ValueError(f"it {UNREADABLE_CHARACTER}")
        return {}
    value = _filled_in(name, value, known)
    if name.upper() in ALL_VARIABLES and REPLACED in unquoted(value):
        raise ValueError(f"{name} {UNREADABLE_CHARACTER}")
    return {name: value}


def _filled_in(name: str, value: str, known: Mapping[str, str]) -> str:
    """dotenv would read a missing variable as empty, and let each line double the last."""
    length = len(value)

    def fill(reference: re.Match[str]) -> str:
        nonlocal length
        text = known.get(reference["name"], reference["default"])
        if text is None and name.upper() in VARIABLES:
            raise ValueError(f"{name} refers to a variable that is not set; set that")
        if (length := length + len(text or "")) > MAX_ENV_FILE_BYTES:
            raise ValueError(f"{name} grows past {MAX_ENV_FILE_BYTES} characters; shorten it")
        return text or ""

    return _REFERENCE.sub(fill, value)
