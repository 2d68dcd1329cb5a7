"""The unmodified daemon as a subprocess, as an operator would run it."""

import asyncio
import json
import os
import sys
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from tests.support.forks import fork
from tests.support.waiting import until

TOTALS = ("turns_won", "rewards_lamports", "fees_lamports", "tips_lamports", "profit_lamports")


class Daemon:
    """`async with Daemon(net, wallets, folder, max_loss=...)`: options are CRANKER_ variables.

    It can be stopped or killed, and started again on the same state folder.
    """

    def __init__(self, net, wallets, folder, **variables):
        self.folder = Path(folder)
        self.wallets = wallets if isinstance(wallets, list) else [wallets]
        keys = self.folder / "keys"
        keys.mkdir(parents=True, exist_ok=True)
        for number, wallet in enumerate(self.wallets):
            file = keys / f"{number}.json"
            file.write_text(json.dumps(list(bytes(wallet))))
            file.chmod(0o600)
        self.variables = {
            "rpc_url": net.rpc_url,
            "program_id": net.program_id,
            "keypair": keys,
            "state_dir": self.folder / "state",
            "metrics_addr": "127.0.0.1:0",
        } | variables
        self.extra_environment = {}
        self.python = None  # an interpreter to start afresh, in place of a fork
        self.process = None
        self.output = ""  # of every start
        self.logs = []  # of the latest start

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, failure, *_):
        await self.kill()
        if failure:
            print(self.output[-20_000:])

    def environment(self):
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not (name.startswith("CRANKER_") or name.upper().endswith("_PROXY"))
        }
        # Compiling every import again would take most of each start's time.
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)
        ours = {f"CRANKER_{name.upper()}": str(value) for name, value in self.variables.items()}
        return inherited | ours | self.extra_environment

    async def start(self, *command):
        self.logs = []
        self.process = await self._spawn(*command or ["run"], stderr=asyncio.subprocess.STDOUT)
        self._reader = asyncio.create_task(self._read(self.process.stdout))

    async def stop(self):
        """SIGTERM; returns the exit code."""
        self.process.terminate()
        return await self.exited()

    async def kill(self):
        if self.process.returncode is None:
            self.process.kill()
        await self.exited()

    async def exited(self):
        async with asyncio.timeout(60):
            code = await self.process.wait()
            await self._reader
        return code

    def events(self, name):
        return [line for line in self.logs if line.get("event") == name]

    async def until(self, condition, timeout_s=150):
        """Like `until`, but fails at once if the daemon dies."""

        def checked():
            assert self.process.returncode is None, "the daemon exited"
            return condition()

        return await until(checked, timeout_s)

    async def get(self, route):
        [serving] = await self.until(lambda: self.events("serving_metrics"))
        url = f"http://{serving['address']}{route}"
        async with aiohttp.ClientSession() as session, session.get(url) as reply:
            return reply.status, await reply.text()

    async def ready(self):
        async def is_ready():
            return (await self.get("/readyz"))[0] == 200

        await self.until(is_ready)

    async def samples(self, *names):
        """All, or those so named: the whole page at every look would be costly."""
        _, text = await self.get("/metrics?" + "&".join(f"name[]={name}" for name in names))
        return [s for family in text_string_to_metric_families(text) for s in family.samples]

    async def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        named = [sample for sample in await self.samples(name) if sample.name == name]
        assert named, f"no metric is named {name}"
        return sum(s.value for s in named if labels.items() <= s.labels.items())

    async def command(self, *arguments):
        """Another command with the same settings: its exit code, output and error output."""
        process = await self._spawn(*arguments, stderr=asyncio.subprocess.PIPE)
        out, err = await process.communicate()
        return process.returncode, out.decode(), err.decode()

    async def report(self):
        code, out, err = await self.command("report", "--json")
        assert code == 0, err
        return json.loads(out)

    async def totals(self):
        report = await self.report()
        return {key: report[key] for key in TOTALS}

    async def _spawn(self, *arguments, stderr):
        place = {"env": self.environment(), "cwd": self.folder}
        streams = {"stdout": asyncio.subprocess.PIPE, "stderr": stderr}
        # The interpreter reads its own variables when it starts, which a fork does not do again.
        if self.python is None and "PYTHONPATH" not in self.extra_environment:
            return await fork("cranker", *arguments, **place, **streams)
        return await asyncio.create_subprocess_exec(
            *(self.python or sys.executable, "-m", "cranker", *arguments),
            stdin=asyncio.subprocess.DEVNULL,
            limit=2**20,
            **place,
            **streams,
        )

    async def _read(self, stream):
        async for raw in stream:
            line = raw.decode()
            self.output += line
            if line.startswith("{") and line.endswith("\n"):  # a kill can cut the last one short
                self.logs.append(json.loads(line))
