"""A command's side of the control socket."""

import socket
from pathlib import Path
from typing import TypeVar

import msgspec

from cranker.control import protocol
from cranker.control.folder import dry_runs, holder
from cranker.control.protocol import ControlError, NoDaemon, NoSocket, Refused, Reply, Request

T = TypeVar("T")


def ask(
    state_dir: Path,
    command: str,
    result: type[T],
    arguments: object = None,
    *,
    timeout_s: float = 10.0,
) -> T:
    """After any error but NoDaemon, NoSocket and Refused, the daemon may yet carry it out."""
    daemon = f"the daemon in {state_dir}"
    try:
        with socket.socket(socket.AF_UNIX) as channel:
            channel.settimeout(timeout_s)
            with protocol.socket_address(state_dir) as address:
                channel.connect(address)
            channel.sendall(protocol.line(Request(command, protocol.raw(arguments))))
            with channel.makefile("rb") as replies:
                answer = replies.readline()
    except (FileNotFoundError, NotADirectoryError, ConnectionRefusedError):
        raise _absence(state_dir) from None
    except PermissionError:
        raise ControlError(f"only its own user may reach {daemon}; run this as that user") from None
    except TimeoutError:
        raise ControlError(f"{daemon} did not answer within {timeout_s:g} s; see its log") from None
    except OSError as error:
        raise ControlError(f"cannot reach {daemon}: {error.strerror}") from None
    if not answer.endswith(b"\n"):
        raise ControlError(f"{daemon} stopped before it answered; see its log")
    try:
        reply = msgspec.json.decode(answer, type=Reply)
        if reply.refusal is not None:
            raise Refused(reply.refusal)
        return msgspec.json.decode(reply.result, type=result)
    except msgspec.DecodeError:
        raise ControlError(f"{daemon} is of another release; restart it") from None


def ask_any(
    state_dir: Path, command: str, result: type[T], arguments: object, *, timeout_s: float = 10.0
) -> T:
    """Ask the daemon or, if there is none, a dry run."""
    try:
        return ask(state_dir, command, result, arguments, timeout_s=timeout_s)
    except NoDaemon:
        if not (folders := dry_runs(state_dir)):
            raise
    return ask(folders[0], command, result, arguments, timeout_s=timeout_s)


def _absence(state_dir: Path) -> ControlError:
    try:
        process = holder(state_dir)
    except OSError as error:
        return ControlError(f"cannot tell whether a daemon runs in {state_dir}: {error.strerror}")
    if process:
        return NoSocket(
            f"{process} holds {state_dir} but does not listen on {protocol.SOCKET_NAME}; unless "
            "it is starting, stopping or a wallet command, see its log and restart it"
        )
    cure = "start one with `cranker run`, or set CRANKER_STATE_DIR to its folder"
    return NoDaemon(f"no daemon is running in {state_dir}; {cure}")
