"""Who leads which slot, where each takes transactions, and which addresses may be dialled."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from cranker.chain.errors import BadReply

_MARGIN_SLOTS = 500  # of a schedule, left when the next is fetched
_CLIENT_CHARACTERS = 24


class TpuAddress(NamedTuple):
    """Validators announce only IPv4."""

    host: IPv4Address
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class Contact(NamedTuple):
    address: TpuAddress | None
    client: str  # a few letters and digits of its `clientId`, or none


@dataclass(frozen=True, slots=True)
class Schedule:
    """The identities that lead consecutive slots. It may run across the end of an epoch."""

    first_slot: int = 0
    leaders: Sequence[str] = ()

    def leader(self, slot: int) -> str | None:
        place = slot - self.first_slot
        return self.leaders[place] if 0 <= place < len(self.leaders) else None

    def is_fresh(self, slot: int) -> bool:
        """Whether enough of it is still to come."""
        margin_slots = min(_MARGIN_SLOTS, len(self.leaders) / 2)
        return 0 <= slot - self.first_slot < len(self.leaders) - margin_slots


def may_dial(address: TpuAddress, rpc_urls: Sequence[str]) -> bool:
    """A node could name any address, so only nodes inside a private network may point into one."""
    host = address.host
    if not address.port or host.is_multicast or host.is_reserved or host.packed[0] == 0:
        return False
    return host.is_global or (bool(rpc_urls) and all(map(_is_local, rpc_urls)))


def _is_local(url: str) -> bool:
    """Other names are not looked up: whoever runs the node may also decide what they resolve to."""
    host = urlsplit(url).hostname or ""
    try:
        return not ip_address(host).is_global
    except ValueError:
        return host == "localhost"


class _Contact(msgspec.Struct, rename="camel"):
    pubkey: str
    tpu_quic: object = None
    client_id: object = None


class _Voter(msgspec.Struct, rename="camel"):
    node_pubkey: str
    activated_stake: int


class _Voters(msgspec.Struct):
    current: list[_Voter]
    delinquent: list[_Voter]


def parse_schedule(result: object, first_slot: int) -> Schedule:
    try:
        leaders = msgspec.convert(result, list[str])
    except msgspec.ValidationError as error:
        raise BadReply(f"the list of leaders is malformed: {error}") from None
    if not leaders:
        raise BadReply("the list of leaders is empty")
    return Schedule(first_slot, tuple(map(sys.intern, leaders)))


def parse_contacts(result: object) -> dict[str, Contact]:
    """Each validator announces its own, so one that cannot be read spoils no other."""
    try:
        contacts = msgspec.convert(result, list[_Contact])
    except msgspec.ValidationError as error:
        raise BadReply(f"the list of validators is malformed: {error}") from None
    return {
        each.pubkey: Contact(_address(each.tpu_quic), _label(each.client_id)) for each in contacts
    }


def parse_stakes(result: object) -> dict[str, int]:
    try:
        voters = msgspec.convert(result, _Voters)
    except msgspec.ValidationError as error:
        raise BadReply(f"the list of vote accounts is malformed: {error}") from None
    stakes: Counter[str] = Counter()
    for voter in voters.current + voters.delinquent:
        stakes[voter.node_pubkey] += voter.activated_stake
    return stakes


def _address(text: object) -> TpuAddress | None:
    host, _, port = text.partition(":") if isinstance(text, str) else ("", "", "")
    try:
        address = TpuAddress(IPv4Address(host), int(port))
    except ValueError:
        return None
    return address if 0 < address.port < 2**16 else None


def _label(text: object) -> str:
    return re.sub("[^A-Za-z0-9]", "", text[:_CLIENT_CHARACTERS]) if isinstance(text, str) else ""
