"""The rare things that a daemon can do, by name, so that a search can say which it never saw."""

import json
import re
from pathlib import Path
from typing import get_args

import cranker
from cranker.model import actions, events
from cranker.model.reasons import Reason, Slowdown
from cranker.model.records import Outcome, Route

_ENUMS = (Reason, Slowdown, Outcome, Route, events.PlanEnd, actions.Doubt)
_COMMANDS = ("cli", "curta", "inspection", "localnet")  # no part of the daemon
_LOG_CALL = re.compile(r'log\.(?:info|warning|error|exception)\(\s*"(\w+)"')


def every():
    root = Path(cranker.__file__).parent
    files = [
        path for path in root.rglob("*.py") if path.relative_to(root).parts[0] not in _COMMANDS
    ]
    return {
        *(f"log {name}" for path in files for name in _LOG_CALL.findall(path.read_text())),
        *(kind.__name__ for union in (events.Event, actions.Action) for kind in get_args(union)),
        *(_name(member) for kind in _ENUMS for member in kind),
    }


def of(fact):
    values = [getattr(fact, name) for name in fact.__struct_fields__]
    if isinstance(fact, actions.Book):
        values += [fact.booking.outcome, fact.booking.signed.order.route]
    return [type(fact).__name__, *(_name(each) for each in values if isinstance(each, _ENUMS))]


def logged(output):
    lines = (line for line in output.splitlines() if line.startswith("{"))
    return {f"log {json.loads(line)['event']}" for line in lines}


def _name(member):
    return f"{type(member).__name__}.{member.name}"
