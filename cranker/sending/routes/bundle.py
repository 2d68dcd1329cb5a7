"""The route through a block engine: each send is one bundle, which lands whole or not at all."""

import random
from collections.abc import Sequence

from solders.pubkey import Pubkey

from cranker.chain.bundles import BundleEngine
from cranker.chain.errors import RpcError
from cranker.chain.refusals import INVALID_PARAMS


class BundleRoute:
    usable = True  # only a send shows whether the engine is up
    calls_per_send = 0

    def __init__(self, engine: BundleEngine) -> None:
        self._engine = engine

    async def send(self, wires: Sequence[bytes], *, next_leader_only: bool = False) -> None:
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
        return self._engine.interval_s
