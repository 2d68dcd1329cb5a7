import re

import pytest
import yaml

from grafana import generate
from tests.support.tools import ROOT, needs, output_of

FOLDER = ROOT / "deploy/prometheus"
(GROUP,) = yaml.safe_load((FOLDER / "alerts.yml").read_text())["groups"]
ALERTS = [rule["alert"] for rule in GROUP["rules"]]


@needs("promtool")
@pytest.mark.parametrize("name", ["prometheus.yml", "compose.yml"])
def test_prometheus_accepts_its_configuration(name):
    assert f"{len(ALERTS)} rules found" in output_of("promtool", "check", "config", FOLDER / name)


@needs("promtool")
def test_alerts_fire_when_they_should_and_not_otherwise():
    assert "SUCCESS" in output_of("promtool", "test", "rules", FOLDER / "alerts_test.yml")


def test_every_alert_is_seen_to_fire():
    tests = yaml.safe_load((FOLDER / "alerts_test.yml").read_text())["tests"]
    fired = {c["alertname"] for test in tests for c in test["alert_rule_test"] if c["exp_alerts"]}
    assert fired == set(ALERTS)


def test_every_alert_points_to_its_runbook_entry():
    assert re.findall(r"^## (.+)$", (ROOT / "docs/runbook.md").read_text(), re.M) == ALERTS
    for rule in GROUP["rules"]:
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['alert'].lower()}"


def test_the_shipped_dashboard_is_the_generated_one():
    assert generate.OUTPUT.read_text() == generate.render(), "run grafana/generate.py"
