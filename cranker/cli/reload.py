"""`cranker reload`."""

from typing import Annotated

import typer

from cranker.cli.exits import BAD_SETTING, fail, folder_or_exit

_TIMEOUT_S = 30.0  # new endpoints are tried first


def reload(
    reset: Annotated[
        list[str] | None,
        typer.Option(metavar="VARIABLE", help="Let this go back to its default; repeat for more."),
    ] = None,
) -> None:
    """Give the daemon new limits, lists, prices or endpoints.

    The daemon gets the settings that this command finds in its own environment and .env. One that
    is not set here goes back to its default, unless that would loosen it. If one is bad, or needs
    a restart, nothing changes.

    \b
    Examples:
      cranker reload    # after editing .env
      cranker reload --reset CRANKER_DENY_MODELS
    """
    from cranker.control.client import ask_any
    from cranker.control.protocol import ControlError, Refused
    from cranker.settings import SettingsError
    from cranker.settings.fresh import Reloaded, read_afresh

    try:
        fresh = read_afresh(reset or [])
        done = ask_any(folder_or_exit(), "reload_settings", Reloaded, fresh, timeout_s=_TIMEOUT_S)
    except SettingsError as error:
        fail(f"the old settings stay in force: {error}", BAD_SETTING)
    except Refused as error:
        fail(str(error), BAD_SETTING)
    except ControlError as error:
        fail(str(error))
    names = ", ".join(done.changes)
    typer.echo(f"Reloaded. Changed: {names}." if names else "Nothing has changed.")
    for name, change in done.changes.items():
        typer.echo(f"  {name}: {change}")
    if done.kept:
        typer.echo("Kept, though not set here; --reset VARIABLE gives the looser default:")
    for name, value in done.kept.items():
        typer.echo(f"  {name}: {value}")
