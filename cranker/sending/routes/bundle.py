"""The route through a block engine: each send is one bundle, which lands whole or not at all."""

import random
from collections.abc import Sequence

from solders.pubkey import Pubkey

from cranker.chain.errors import RpcError, Unavailable
from cranker.chain.rpc.bundles import BundleEngine
from cranker.rpc.refusals import INVALID_PARAMS


class BundleRoute:
    calls_per_send = 0

    def __init__(self, engine: BundleEngine | None) -> None:
        self.engine = engine  # a reload may set it, change it or take it away

    @property
    def usable(self) -> bool:
        return self.engine is not None  # only a send shows whether it is up

    @property
    def _engine(self) -> BundleEngine:
        if self.engine is None:
            raise Unavailable("no block engine is set")
        return self.engine

    async def send(self, wires: Sequence[bytes]) -> None:
        try:
            await self._engine.send(wires)
        except RpcError as error:
            # One of its transactions has landed, which the statuses will show. The engine works.
            if error.code != INVALID_PARAMS or "already processed" not in str(error).lower():
                raise

    async def tip_account(self) -> Pubkey:
        """Drawn at random, so that tips do not queue for one account's write lock."""
        return random.choice(await self._engine.tip_accounts())

    @property
    def interval_s(self) -> float:
        return self.engine.interval_s if self.engine else 0.0
