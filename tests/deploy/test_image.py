"""Builds and runs the image, which takes minutes and needs root, so it must be asked for."""

import asyncio
import json
import os
import subprocess

import aiohttp
import pytest

from tests.support.tools import needs, output_of, reserved_address, running
from tests.support.waiting import until

BASE = os.environ.get("TEST_BASE_IMAGE")


async def turns_won(address):
    async with aiohttp.request("GET", f"http://{address}/metrics") as reply:
        lines = (await reply.text()).splitlines()
    return float(
        next(n for n in lines if n.startswith('cranker_turns_total{outcome="won"}')).split()[1]
    )


@pytest.fixture
def address():
    with reserved_address() as reserved:
        yield reserved


@needs("buildah")
@pytest.mark.skipif(not BASE, reason="TEST_BASE_IMAGE names no image to build on")
@pytest.mark.timeout(1_200)
async def test_the_image_earns_without_root_and_its_health_check_tells_the_truth(tmp_path, address):
    storage = (f"--root={tmp_path / 'store'}", f"--runroot={tmp_path / 'run'}")
    buildah = ("buildah", "--storage-driver=vfs", *storage)
    build = ("bud", "--isolation=chroot", "--format=docker", f"--build-arg=BASE={BASE}")
    output_of(*buildah, *build, "--tag=cranker", ".")
    config = json.loads(output_of(*buildah, "inspect", "cranker"))["Docker"]["config"]
    container = output_of(*buildah, "from", "--pull-never", "cranker").strip()

    run = ("run", "--isolation=chroot", f"--env=CRANKER_METRICS_ADDR={address}", container, "--")
    inside = (*buildah, *run)

    async def healthy():
        check = await asyncio.create_subprocess_exec(
            *inside, *config["Healthcheck"]["Test"][1:], stderr=subprocess.DEVNULL
        )
        return await check.wait() == 0

    try:
        assert output_of(*inside, "id", "-u") == "10001\n"
        assert not await healthy()
        demo = (*inside, *config["Entrypoint"], "demo", "--forever")
        with running(*demo, log=tmp_path / "demo.log"):
            await until(healthy, 120)
            await until(lambda: turns_won(address), 120)
    finally:
        output_of(*buildah, "rm", container)
        output_of(*buildah, "rmi", "--all", "--force")
