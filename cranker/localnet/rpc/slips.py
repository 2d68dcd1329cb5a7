"""Replies and notifications that name a wrong slot, and blocks that are of no use."""

from typing import Any

from cranker.localnet.faults import EndpointFaults
from cranker.localnet.rpc.params import Refusal

_SLOT_FIELDS = ("slot", "absoluteSlot")


class Slips:
    """Each setting of `wrong_slot_by` spoils one reply of each kind."""

    def __init__(self) -> None:
        self._by = 0
        self._spoilt: set[str] = set()

    def applied(self, faults: EndpointFaults, kind: str, result: Any) -> Any:
        if faults.wrong_slot_by != self._by:
            self._by, self._spoilt = faults.wrong_slot_by, set()
        if not self._by or kind in self._spoilt:
            return result
        self._spoilt.add(kind)
        return _shifted(result, self._by)


def spoilt_block(faults: EndpointFaults, block: Any) -> Any:
    match faults.spoilt_blocks:
        case "null":
            return None
        case "unavailable":
            raise Refusal(-32004, "Block not available for slot")
        case "no_costs":
            for entry in block["transactions"]:
                entry["meta"]["costUnits"] = None
    return block


def kind_of(method: str, params: list[Any]) -> str:
    options = params[-1] if params and isinstance(params[-1], dict) else {}
    return f"{method} {options.get('commitment')}"


def _shifted(value: Any, by: int) -> Any:
    if isinstance(value, list):
        return [_shifted(each, by) for each in value]
    if isinstance(value, dict):
        return {
            name: max(0, each + by) if name in _SLOT_FIELDS else _shifted(each, by)
            for name, each in value.items()
        }
    return value
