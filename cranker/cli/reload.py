"""`cranker reload`."""

import typer

from cranker.cli.asking import daemons_folder
from cranker.cli.exits import BAD_SETTING, fail

_TIMEOUT_S = 30.0  # new endpoints are tried first


def reload() -> None:
    """Give the daemon new limits, lists, prices or endpoints.

    The daemon gets the settings that this command finds in its own environment and .env; one that
    is not set here goes back to its default. If one is bad, or needs a restart, nothing changes.

    \b
    Examples:
      cranker reload    # after editing .env
    """
    from cranker.control.client import ask
    from cranker.control.protocol import ControlError, Refused
    from cranker.settings import SettingsError
    from cranker.settings.fresh import read_afresh

    try:
        changed = ask(daemons_folder(), "reload", list[str], read_afresh(), timeout_s=_TIMEOUT_S)
    except SettingsError as error:
        fail(f"the old settings stay in force: {error}", BAD_SETTING)
    except Refused as error:
        fail(str(error), BAD_SETTING)
    except ControlError as error:
        fail(str(error))
    typer.echo(f"Reloaded. Changed: {', '.join(changed)}." if changed else "Nothing has changed.")
