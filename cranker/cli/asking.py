"""Finds the folder through which a command reaches the running daemon."""

from pathlib import Path

from cranker.cli.exits import BAD_SETTING, fail


def daemons_folder() -> Path:
    from cranker.settings import SettingsError, load_state_dir

    try:
        return load_state_dir()
    except SettingsError as error:
        fail(str(error), BAD_SETTING)
