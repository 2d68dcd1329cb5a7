"""What one node knows while it answers one request, and the JSON-RPC envelope."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from cranker.localnet.blocks import Block
from cranker.localnet.cluster import Cluster
from cranker.localnet.faults import EndpointFaults
from cranker.localnet.rpc.params import COMMITMENTS, Json, Refusal, choice, invalid, option
from cranker.localnet.transactions import Parsed, TransactionError

VERSION = "4.1.2"
_FUTURE_ERROR = "ErrorFromANewerValidator"


@dataclass(frozen=True, slots=True)
class Node:
    cluster: Cluster
    faults: EndpointFaults
    head: Block  # behind the cluster's, on a lagging node
    renames_errors: bool
    relay: Callable[[Parsed, int | None], None]  # with the most retries
    airdrop: Callable[..., Parsed]

    def commitment(self, config: Json, name: str = "commitment") -> str:
        if name == "commitment" and config.get(name) not in COMMITMENTS:
            return "finalized"  # Agave reads a level that it does not know as none given
        allowed = ("processed", "finalized") if self.faults.refuse_confirmed else COMMITMENTS
        return choice(config, name, "finalized", allowed)

    def at(self, commitment: str) -> Block:
        finalized = self.cluster.profile.finalized_slots
        return self.head.ancestor({"processed": 0, "confirmed": 1}.get(commitment, finalized))

    def view(self, config: Json, commitment: str | None = None) -> Block:
        block = self.at(commitment or self.commitment(config))
        if block.slot < option(config, "minContextSlot", 0):
            message = "Minimum context slot has not been reached"
            raise Refusal(self.faults.behind_code, message, {"contextSlot": block.slot})
        return block

    def height(self, view: Block) -> int:
        height = view.slot if self.faults.slot_as_height else view.height
        return max(0, height + self.faults.height_off_by)

    def history_view(self, config: Json) -> Block:
        commitment = self.commitment(config)
        if commitment == "processed":
            raise invalid("Method does not support commitment below `confirmed`")
        self.require_history()
        return self.view(config, commitment)

    def require_history(self) -> None:
        if self.faults.no_history:
            raise Refusal(-32011, "Transaction history is not available from this node")

    def confirmation_status(self, slot: int) -> str:
        if slot <= self.at("finalized").slot:
            return "finalized"
        confirmed = slot <= self.at("confirmed").slot and not self.faults.refuse_confirmed
        return "confirmed" if confirmed else "processed"

    def shown(self, error: TransactionError | None) -> TransactionError | None:
        return _FUTURE_ERROR if error and self.renames_errors else error


def in_context(view: Block, value: Any) -> Json:
    return {"context": {"slot": view.slot, "apiVersion": VERSION}, "value": value}


def decode_body(body: bytes | str) -> Any:
    """None if it is not JSON."""
    try:
        return msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return None


def encode_body(reply: Any) -> str:
    return msgspec.json.encode(reply).decode()


def methods_in(request: Any) -> list[str]:
    calls = request if isinstance(request, list) else [request]
    return [str(call.get("method"))[:64] for call in calls if isinstance(call, dict)]


def answer(request: Any, dispatch: Callable[[str, list[Any]], Any]) -> Any:
    """The reply to a call or a batch; None if it held only notifications."""
    if request is None:
        return error_reply(Refusal(-32700, "Parse error"), None)
    if isinstance(request, list):
        return [reply for call in request if (reply := _answer_one(call, dispatch))] or None
    return _answer_one(request, dispatch)


def error_reply(refusal: Refusal, call_id: Any) -> Json:
    return {"jsonrpc": "2.0", "error": refusal.error, "id": call_id}


def _answer_one(call: Any, dispatch: Callable[[str, list[Any]], Any]) -> Json | None:
    call = call if isinstance(call, dict) else {}
    method, params = call.get("method"), call.get("params")
    if call.get("jsonrpc") != "2.0" or not isinstance(method, str):
        return error_reply(Refusal(-32600, "Invalid request"), call.get("id"))
    try:
        if not isinstance(params, list | None):
            raise invalid("`params` should be an array")
        reply = {"jsonrpc": "2.0", "result": dispatch(method, params or []), "id": call.get("id")}
    except Refusal as refusal:
        reply = error_reply(refusal, call.get("id"))
    return reply if "id" in call else None
