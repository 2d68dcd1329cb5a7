"""The demo's runs: a lane for each synthetic reference model, or one for a real model."""

import random
from abc import ABC, abstractmethod

from solders.keypair import Keypair
from solders.pubkey import Pubkey

from cranker.cli.demo.score import Progress
from cranker.cli.demo.story import Story
from cranker.curta import RunState, decode_run
from cranker.curta.client import Client
from cranker.localnet.handle import Localnet, LocalnetError
from cranker.localnet.standin.models import standin_model
from cranker.localnet.standin.runs import PROMPT, turns_for

# Tokens for each model, so that every run takes about 300 turns.
TOKENS = {"stories260K": 62, "stories15M": 2, "sections40": 3}

# Not the run that has just ended, which our last transactions may still name.
_FINISHED_RUNS_KEPT = 2


class Lane(ABC):
    """A series of runs on one model. Old ones are closed, so the cluster does not grow."""

    def __init__(self, net: Localnet, model_name: str, total_turns: int | None) -> None:
        self.completed = 0
        self.finished = False
        self._net, self._model_name, self._total_turns = net, model_name, total_turns
        self._runs: list[Pubkey] = []

    @abstractmethod
    async def _open(self, seed: int) -> Pubkey: ...

    @abstractmethod
    async def _close(self, run: Pubkey) -> None: ...

    async def open_next(self) -> None:
        self._runs.append(await self._open(random.getrandbits(64)))
        self.finished = False
        if len(self._runs) > 1 + _FINISHED_RUNS_KEPT:
            await self._close(self._runs.pop(0))

    async def read(self) -> Progress:
        account = await self._net.account(self._runs[-1])
        if account is None:
            raise LocalnetError("a run of the demo has vanished")
        run = decode_run(account.data)
        if run.head.state is not RunState.RUNNING and not self.finished:
            self.finished = True
            self.completed += 1
        return Progress(self._model_name, run, self._total_turns)


class SyntheticLane(Lane):
    def __init__(self, net: Localnet, model_name: str) -> None:
        turns = turns_for(standin_model(model_name), PROMPT, TOKENS[model_name])
        super().__init__(net, model_name, turns)

    async def _open(self, seed: int) -> Pubkey:
        name = self._model_name
        return await self._net.open_run(name, max_tokens=TOKENS[name], seed=seed)

    async def _close(self, run: Pubkey) -> None:
        await self._net.close_run(run)


class StoryLane(Lane):
    """A lane for a real model, whose runs are opened and closed through the client."""

    def __init__(
        self, net: Localnet, client: Client, opener: Keypair, model: Pubkey, story: Story
    ) -> None:
        super().__init__(net, story.model_name, total_turns=None)
        self._client, self._opener, self._model, self._story = client, opener, model, story

    async def _open(self, seed: int) -> Pubkey:
        story = self._story
        return await self._client.open_run(
            self._opener,
            self._model,
            story.prompt,
            max_tokens=story.max_tokens,
            budget=story.budget_lamports,
            temperature=story.temperature,
            seed=seed,
        )

    async def _close(self, run: Pubkey) -> None:
        await self._client.close_run(self._opener, run)
