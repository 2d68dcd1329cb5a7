"""Websocket subscriptions that reconnect by themselves. Notifications are only hints."""

import asyncio
import math
import random
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import Any

import msgspec
import structlog
from msgspec.structs import replace
from solders.pubkey import Pubkey
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidProxyStatus, InvalidStatus
from websockets.frames import CloseCode

from cranker.chain.access import Access, as_access
from cranker.chain.errors import BadReply, Unavailable
from cranker.chain.keys.secrets import endpoint_labels
from cranker.chain.pauses import Pauses
from cranker.chain.replies import Account, CallMade
from cranker.chain.rpc import parsing
from cranker.chain.rpc.refusals import rpc_error
from cranker.chain.rpc.slots import AHEAD_SLOTS
from cranker.chain.rpc.transport import connection_problem, memcmp_filters
from cranker.clock import monotonic
from cranker.model.backoff import backoff_s
from cranker.rpc import shapes

MAX_FRAME_BYTES = 16 * 2**20  # a 10 MiB account is 13.4 MiB in base64
QUIET_S = 5.0

_MAX_DECODED_BYTES = 2**20
_OPEN_TIMEOUT_S = 5.0
_PING_S = 15.0
_ASK_AGAIN_S = 60.0
_FIRST_BACKOFF_S = 0.25
_LONGEST_BACKOFF_S = 30.0
_RESUME_GRACE_S = 2.0  # to read what piled up during a pause
_STABLE_S = 10.0  # a connection that worked this long resets the back-off
_DATA_START = re.compile(rb'"data"\s*:\s*\[\s*"')

log = structlog.get_logger()


@dataclass(eq=False, slots=True)
class _Subscription:
    method: str
    params: list[Any]
    deliver: Callable[[object, int | None], None]  # a notification, and its data's size if cut
    id: int | None = None  # the node's, while it is live
    unanswered: bool = False


class _Notice(msgspec.Struct):
    subscription: int
    result: Any


class _Frame(msgspec.Struct):
    """A notification, or the answer to a request."""

    params: _Notice | None = None
    id: int | None = None
    result: Any = None
    error: Any = None


class _ConnectWithoutRedirects(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        return exc  # one would carry the key in our headers to wherever it points


class Subscriptions:
    """Register callbacks, then `run`. They are called on the event loop, and must not block.

    `admits` says whether the URL at a place in the list may be used now, as `Node.admits` does.
    `believes` says whether a slot is plausible, as `Node.believes` does.
    """

    def __init__(
        self,
        ws_urls: Sequence[Access | str],
        observe: Callable[[CallMade], None] | None = None,
        *,
        admits: Callable[[int], bool] = lambda _: True,
        believes: Callable[[int], bool] = lambda _: True,
        received: Callable[[int], None] = lambda _bytes: None,
        quiet_s: float = QUIET_S,
    ) -> None:
        self._accesses = [as_access(url) for url in ws_urls]
        self._labels = endpoint_labels([access.url for access in self._accesses])
        self._observe, self._received = observe, received
        self._programs_muted = False
        self._admits, self._believes = admits, believes
        self._pauses = Pauses()
        self._place = 0
        self._connection: asyncio.Task[None] | None = None
        self._last_named: int | None = None  # by a slot notification, believed or not
        self._quiet_s = quiet_s
        self._slots = _Subscription("slotSubscribe", [], self._deliver_slot)
        self._wanted = [self._slots]
        self._slot_callbacks: list[Callable[[int], None]] = []
        self._connected_callbacks: list[Callable[[], None]] = []
        self._longest_slice = 0
        self._label = ""
        self._slot: int | None = None
        self._slot_at = self._asked_at = -math.inf
        self._announce = False
        self.problem = "not connected yet"  # the last thing that went wrong

    @property
    def live(self) -> bool:
        """Whether slots are arriving."""
        return self._slots.id is not None and self._slot is not None

    @property
    def live_methods(self) -> frozenset[str]:
        """Of "slotSubscribe" and "programSubscribe", those that the node has accepted in full."""
        missing = {sub.method for sub in self._wanted if sub.id is None}
        return frozenset(sub.method for sub in self._wanted) - missing

    def on_slots(self, callback: Callable[[int], None]) -> None:
        self._slot_callbacks.append(callback)

    def on_connected(self, callback: Callable[[], None]) -> None:
        """Called when notifications were missed: before subscriptions began, or as unbelievable."""
        self._connected_callbacks.append(callback)

    def on_program(
        self,
        program: Pubkey,
        filters: Sequence[tuple[int, bytes]],
        length: int,
        callback: Callable[[int, Pubkey, Account], None],
    ) -> None:
        def deliver(result: object, space: int | None) -> None:
            slot, address, account = parsing.changed_account(result, length)
            if not self._believes(slot):
                self._missed_some()
                return
            callback(slot, address, account if space is None else replace(account, space=space))

        options = {
            "commitment": "processed",
            "encoding": "base64",
            "dataSlice": {"offset": 0, "length": length},
            "filters": memcmp_filters(filters),
        }
        self._wanted.append(_Subscription("programSubscribe", [str(program), options], deliver))
        self._longest_slice = max(self._longest_slice, length)

    async def run(self) -> None:
        with self._pauses:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    self._connection = tasks.create_task(self._keep_connected())
                    await asyncio.wait([self._connection])

    def switch(self, accesses: Sequence[Access]) -> None:
        """Drop the connection, and make the next to one of these."""
        self._accesses = list(accesses)
        self._labels = endpoint_labels([access.url for access in accesses])
        if self._connection:
            self._connection.cancel()

    def mute_programs(self, muted: bool) -> None:
        """Connect again, for slots alone or for everything."""
        if muted != self._programs_muted:
            self._programs_muted = muted
            self.switch(self._accesses)

    async def _keep_connected(self) -> None:
        failed_rounds = 0
        for turn in count():
            places = await self._admitted_places()
            self._place = places[turn % len(places)]
            self._label, began_at = self._labels[self._place], monotonic()
            try:
                await self._connect_and_listen(self._accesses[self._place])
            except Unavailable as error:
                self.problem = str(error)
            if self._slot_at - began_at >= _STABLE_S:
                failed_rounds = 0
            # A node drops a client that has not answered its pings, and we learn of it on waking.
            if not self._pauses.may_have_spoilt(monotonic() - _RESUME_GRACE_S):
                log.warning("websocket_lost", endpoint=self._label, problem=self.problem)
            wait_s = backoff_s(failed_rounds + 1, _FIRST_BACKOFF_S, _LONGEST_BACKOFF_S)
            await asyncio.sleep(wait_s * random.uniform(0.75, 1.0))
            failed_rounds += (turn + 1) % len(places) == 0

    async def _admitted_places(self) -> list[int]:
        while True:
            if places := [place for place in range(len(self._accesses)) if self._admits(place)]:
                return places
            await asyncio.sleep(_FIRST_BACKOFF_S / 2)

    async def _connect_and_listen(self, access: Access) -> None:
        socket = await self._open(access)
        try:
            await self._listen(socket)
        except ConnectionClosed as closed:
            if closed.sent and closed.sent.code == CloseCode.MESSAGE_TOO_BIG:
                raise Unavailable(f"a frame is over the limit of {MAX_FRAME_BYTES} bytes") from None
            raise Unavailable("the connection closed") from None
        finally:
            self._slot = None
            for sub in self._wanted:
                sub.id, sub.unanswered = None, False
            # A closing handshake would only wait on a peer that has already failed us.
            socket.transport.abort()

    async def _open(self, access: Access) -> ClientConnection:
        self._asked_at = monotonic()
        try:
            return await (_ConnectWithoutRedirects if access.headers else connect)(
                access.url,
                additional_headers=access.headers,
                compression=None,
                proxy=access.proxy,
                open_timeout=_OPEN_TIMEOUT_S,
                ping_interval=_PING_S,
                ping_timeout=_PING_S,
                close_timeout=1,
                max_size=MAX_FRAME_BYTES,
                max_queue=4,
            )
        except InvalidStatus as error:
            problem = f"HTTP {error.response.status_code}"
        except InvalidProxyStatus as error:
            problem = f"the proxy answers HTTP {error.response.status_code}"
        except Exception as error:  # some quote the URL
            problem = connection_problem(error)
        self._report(self._slots, "unavailable")
        raise Unavailable(problem)

    async def _listen(self, socket: ClientConnection) -> None:
        await self._ask(socket)
        while True:
            wait_s = min(self._quiet_at(), self._asked_at + _ASK_AGAIN_S) - monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    self._take(await socket.recv(decode=False))
            if not self._admits(self._place):
                raise Unavailable("its endpoint is on another cluster")
            if monotonic() >= self._quiet_at():
                raise Unavailable("it is open, but brings no slots")
            if monotonic() >= self._asked_at + _ASK_AGAIN_S:
                await self._ask(socket)

    def _quiet_at(self) -> float:
        """When the socket counts as dead. Where slots were refused, only pings can tell."""
        if self._slots.id is None and not self._slots.unanswered:
            return math.inf
        return max(self._slot_at, self._asked_at, self._pauses.resumed_at) + self._quiet_s

    async def _ask(self, socket: ClientConnection) -> None:
        self._asked_at = monotonic()
        wanted = self._wanted[: 1 if self._programs_muted else None]
        missing = {n: sub for n, sub in enumerate(wanted, 1) if sub.id is None}
        for number, sub in missing.items():
            sub.unanswered = True
            request = {"jsonrpc": "2.0", "id": number, "method": sub.method, "params": sub.params}
            await socket.send(msgspec.json.encode(request), text=True)

    def _take(self, frame: bytes) -> None:
        self._received(len(frame))
        space = None
        if len(frame) > _MAX_DECODED_BYTES // 4:
            frame, space = _without_bulk(frame, self._longest_slice)
        try:
            if len(frame) > _MAX_DECODED_BYTES:
                raise BadReply("a large frame holds no account")
            said = msgspec.json.decode(frame, type=_Frame)
            if said.params:
                for sub in self._wanted:
                    if sub.id == said.params.subscription:
                        sub.deliver(said.params.result, space)
            elif said.id and 0 < said.id <= len(self._wanted):
                self._answered(self._wanted[said.id - 1], said)
            else:
                raise BadReply("the frame is neither an answer nor a notification")
        except (BadReply, msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            log.debug("frame_skipped", endpoint=self._label, problem=str(error))

    def _answered(self, sub: _Subscription, answer: _Frame) -> None:
        if not sub.unanswered:
            return
        sub.unanswered = False
        if type(subscription := answer.result) is int:
            sub.id, self._announce = subscription, True
            self._report(sub, "ok")
        else:
            self.problem = f"{sub.method} was refused: {rpc_error(answer.error)}"
            self._report(sub, "error")
            log.warning("subscription_refused", endpoint=self._label, problem=self.problem)

        if any(each.unanswered for each in self._wanted):
            return
        if all(each.id is None for each in self._wanted):
            raise Unavailable(self.problem)
        if self._announce:
            self._announce = False
            log.info("websocket_connected", endpoint=self._label)
            self._missed_some()

    def _missed_some(self) -> None:
        for callback in self._connected_callbacks:
            callback()

    def _deliver_slot(self, result: object, _space: int | None) -> None:
        slot = parsing.decoded(result, shapes.Slot).slot
        follows = self._last_named is not None and 0 < slot - self._last_named <= AHEAD_SLOTS
        self._last_named = slot
        if (self._believes(slot) or follows) and slot != self._slot:
            self._slot, self._slot_at = slot, monotonic()
            for callback in self._slot_callbacks:
                callback(slot)

    def _report(self, sub: _Subscription, result: str) -> None:
        if self._observe:
            self._observe(CallMade(self._label, sub.method, result, monotonic() - self._asked_at))


def _without_bulk(frame: bytes, length: int) -> tuple[bytes, int | None]:
    """The frame with its account's data cut to a little over `length`, and the data's full size.

    Finding the string's end takes a small part of the time that decoding it would.
    """
    start = _DATA_START.search(frame, 0, 4096)
    end = frame.find(b'"', start.end()) if start else -1
    if start is None or end < (keep := start.end() + 3 * length + 16):
        return frame, None
    escapes = frame.count(b"\\", start.end(), end) if b"\\" in frame else 0
    space = (end - start.end() - escapes) // 4 * 3 - frame.count(b"=", end - 2, end)
    return frame[:keep].rstrip(b"\\") + frame[end:], space
