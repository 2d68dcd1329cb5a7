import asyncio
import re

from tests.support.tools import ROOT, needs, output_of, reserved_address, running
from tests.support.waiting import until
from tests.support.webhook import webhook

CONFIG = ROOT / "deploy/prometheus/alertmanager.yml"


@needs("prometheus-alertmanager")
async def test_an_alert_arrives_once_the_receiver_is_filled_in(tmp_path):
    assert "SUCCESS" in output_of("amtool", "check-config", CONFIG)
    config = tmp_path / "alertmanager.yml"
    examples = re.sub(r"(?m)^    # ", "    ", CONFIG.read_text())
    config.write_text(examples)
    assert "SUCCESS" in output_of("amtool", "check-config", config)

    async with webhook() as hook:
        filled = examples.partition("    telegram_configs")[0]
        filled = filled.replace("https://example.com", f"http://{hook.address}")
        config.write_text(filled.replace("route:\n", "route:\n  group_wait: 0s\n"))
        with reserved_address() as address:
            places = f"--config.file={config}", f"--storage.path={tmp_path}"
            ports = f"--web.listen-address={address}", "--cluster.listen-address="
            with running("prometheus-alertmanager", *places, *ports, log=tmp_path / "log"):

                async def raised():
                    adding = f"--alertmanager.url=http://{address}", "alert", "add", "CrankerDown"
                    return (
                        await (await asyncio.create_subprocess_exec("amtool", *adding)).wait() == 0
                    )

                await until(raised)
                [body] = await until(lambda: hook.bodies("/hook"))
    assert body["alerts"][0]["labels"]["alertname"] == "CrankerDown"
