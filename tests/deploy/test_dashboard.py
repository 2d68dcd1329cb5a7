"""The shipped dashboard and rules, on a real Prometheus that scrapes the demo."""

import asyncio
import json
import math
import os
import sys
import time

import aiohttp
import yaml

from tests.support.tools import ROOT, needs, reserved_address, running
from tests.support.waiting import until

VARIABLES = {"$instance": ".+", "$__rate_interval": "10s", "$__range": "5m"}


def panel_queries():
    dashboard = json.loads((ROOT / "grafana/dashboards/cranker.json").read_text())
    for panel in dashboard["panels"]:
        for target in panel.get("targets", []):
            query = target["expr"]
            for variable, value in VARIABLES.items():
                query = query.replace(variable, value)
            yield f"{panel['title']} ({target['refId']})", query


def scrape_config(target, folder):
    config = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(ROOT / "deploy/prometheus" / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [target]
    path = folder / "prometheus.yml"
    path.write_text(yaml.safe_dump(config))
    return path


async def ask(address, route, **parameters):
    """None until Prometheus is up."""
    url = f"http://{address}/api/v1/{route}"
    try:
        async with aiohttp.request("GET", url, params=parameters) as reply:
            if reply.status == 503:
                return None
            assert reply.status == 200, await reply.text()
            return (await reply.json())["data"]
    except aiohttp.ClientConnectionError:
        return None


async def has_data(address, query):
    now = time.time()
    data = await ask(address, "query_range", query=query, start=now - 120, end=now, step=1)
    return data and any(math.isfinite(float(v)) for s in data["result"] for _, v in s["values"])


async def evaluated_rules(address):
    (group,) = (await ask(address, "rules"))["groups"]
    return all(rule["health"] != "unknown" for rule in group["rules"]) and group["rules"]


@needs("prometheus")
async def test_every_panel_has_data_and_every_rule_evaluates(tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("CRANKER_")}
    with (
        reserved_address() as metrics,
        reserved_address() as address,
        running(
            *(sys.executable, "-m", "cranker", "demo", "--forever"),
            env=environment | {"CRANKER_METRICS_ADDR": metrics},
            cwd=tmp_path,
            log=tmp_path / "demo.log",
        ) as demo,
        running(
            "prometheus",
            f"--config.file={scrape_config(metrics, tmp_path)}",
            f"--storage.tsdb.path={tmp_path / 'data'}",
            f"--web.listen-address={address}",
            log=tmp_path / "prometheus.log",
        ) as prometheus,
    ):
        empty = dict(panel_queries())
        assert empty
        give_up_at = time.monotonic() + 120
        while empty:
            assert demo.poll() is prometheus.poll() is None
            assert time.monotonic() < give_up_at, f"no data in {list(empty)}"
            await asyncio.sleep(1)  # until the next scrape
            empty = {name: q for name, q in empty.items() if not await has_data(address, q)}

        rules = await until(lambda: evaluated_rules(address))
        assert {rule["health"] for rule in rules} == {"ok"}
        assert [rule["name"] for rule in rules if rule["state"] == "firing"] == []
