import json

from tests.support.commands import started


async def test_a_watch_ends_when_the_daemon_dies(scene):
    daemon = await scene.start()
    await daemon.ready()
    async with started(daemon, "status", "--watch", "--json") as watcher:
        assert json.loads(await watcher.stdout.readline())["paused"] is False
        await daemon.kill()
        assert await watcher.wait() == 1
