"""Sends a command to the running daemon, and exits with one line if that fails."""

from pathlib import Path
from typing import TypeVar

from cranker.cli.exits import BAD_SETTING, fail

T = TypeVar("T")


def daemons_folder() -> Path:
    from cranker.settings import SettingsError, load_state_dir

    try:
        return load_state_dir()
    except SettingsError as error:
        fail(str(error), BAD_SETTING)


def answer_or_exit(command: str, result: type[T]) -> T:
    from cranker.control.client import ask
    from cranker.control.protocol import ControlError

    try:
        return ask(daemons_folder(), command, result)
    except ControlError as error:
        fail(str(error))
