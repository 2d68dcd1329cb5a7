"""The demo's runs: one lane for each reference model."""

import random

from solders.pubkey import Pubkey

from cranker.cli.demo.score import Progress
from cranker.curta import RunState, decode_run
from cranker.localnet.handle import Localnet, LocalnetError
from cranker.localnet.standin.models import standin_model
from cranker.localnet.standin.runs import PROMPT, turns_for

# Tokens for each model, so that every run takes about 300 turns.
TOKENS = {"stories260K": 62, "stories15M": 2, "sections40": 3}

# Not the run that has just ended, which our last transactions may still name.
_FINISHED_RUNS_KEPT = 2


class Lane:
    """Runs on one model, one after another. Old ones are closed, so the cluster does not grow."""

    def __init__(self, net: Localnet, model_name: str) -> None:
        self.completed = 0
        self._net, self._model_name, self._tokens = net, model_name, TOKENS[model_name]
        self._total_turns = turns_for(standin_model(model_name), PROMPT, self._tokens)
        self._runs: list[Pubkey] = []
        self._seeds = random.Random(model_name)
        self.finished = False

    async def open_next(self) -> None:
        seed = self._seeds.getrandbits(64)
        run = await self._net.open_run(self._model_name, max_tokens=self._tokens, seed=seed)
        self._runs.append(run)
        self.finished = False
        if len(self._runs) > 1 + _FINISHED_RUNS_KEPT:
            await self._net.close_run(self._runs.pop(0))

    async def read(self) -> Progress:
        account = await self._net.account(self._runs[-1])
        if account is None:
            raise LocalnetError("a run of the demo has vanished")
        run = decode_run(account.data)
        if run.head.state is not RunState.RUNNING and not self.finished:
            self.finished = True
            self.completed += 1
        return Progress(self._model_name, run, self._total_turns)
