import json
import os
import shutil
from ipaddress import ip_address, ip_network
from pathlib import PurePosixPath

import pytest
import yaml

from tests.support.tools import ROOT, needs, output_of

STATEFUL_SET = yaml.safe_load((ROOT / "deploy/kubernetes/statefulset.yaml").read_text())


@needs("hadolint")
def test_hadolint_finds_no_fault():
    assert output_of("hadolint", "Dockerfile") == ""


@pytest.fixture
def compose(tmp_path):
    """The services of a profile, in a folder with no .env and with no settings around."""
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)

    def services(profile):
        command = ("docker-compose", "--profile", profile, "config", "--format", "json")
        bare = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        return json.loads(output_of(*command, cwd=tmp_path, env=bare))["services"]

    return services


@needs("docker-compose")
def test_the_demo_needs_no_settings_and_is_scraped_as_the_cranker(compose):
    services = compose("demo")
    assert set(services) == {"demo", "prometheus", "grafana"}
    assert not services["demo"].get("secrets")
    scrape = yaml.safe_load((ROOT / "deploy/prometheus/compose.yml").read_text())
    (target,) = scrape["scrape_configs"][0]["static_configs"][0]["targets"]
    (alias,) = services["demo"]["networks"]["default"]["aliases"]
    assert target == f"{alias}:{services['demo']['ports'][0]['target']}"


@needs("docker-compose")
def test_the_live_profile_takes_its_settings_from_dotenv_and_its_key_from_a_secret(
    compose, tmp_path
):
    (tmp_path / ".env").write_text("CRANKER_MAX_LOSS='1 SOL'\nCRANKER_KEYPAIR=~/wallet.json\n")
    cranker = compose("live")["cranker"]
    assert cranker["environment"]["CRANKER_MAX_LOSS"] == "1 SOL"
    key = PurePosixPath("/run/secrets", cranker["secrets"][0]["target"])
    assert cranker["environment"]["CRANKER_KEYPAIR"] == str(key)


@needs("docker-compose")
def test_prometheus_sends_its_alerts_to_the_live_profiles_alertmanager(compose):
    alerting = yaml.safe_load((ROOT / "deploy/prometheus/compose.yml").read_text())["alerting"]
    name, port = alerting["alertmanagers"][0]["static_configs"][0]["targets"][0].split(":")
    assert compose("live")[name]["ports"][0]["target"] == int(port)


@needs("docker-compose")
@pytest.mark.parametrize("profile", ["live", "demo"])
def test_nothing_is_open_to_the_network_and_grafana_has_no_admin(compose, profile):
    services = compose(profile)
    assert {port["host_ip"] for s in services.values() for port in s["ports"]} == {"127.0.0.1"}
    assert {port["protocol"] for s in services.values() for port in s["ports"]} == {"tcp"}
    grafana = services["grafana"]["environment"]
    assert grafana["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert grafana["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"


def test_compose_mounts_only_files_that_exist():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    sources = [v.split(":")[0] for s in services.values() for v in s.get("volumes", [])]
    paths = [ROOT / source for source in sources if source.startswith(".")]
    assert paths
    assert [path for path in paths if not path.exists()] == []


def test_each_pod_has_its_own_shard_and_wallet():
    (container,) = STATEFUL_SET["spec"]["template"]["spec"]["containers"]
    index, *others = container["env"]  # a variable can use only those before it
    assert "apps.kubernetes.io/pod-index" in index["valueFrom"]["fieldRef"]["fieldPath"]
    ordinal = f"$({index['name']})"
    env = {variable["name"]: variable["value"] for variable in others}
    mounts = {mount["mountPath"]: mount for mount in container["volumeMounts"]}
    assert env["CRANKER_SHARD"] == f"{ordinal}/{STATEFUL_SET['spec']['replicas']}"
    assert ordinal in mounts[env["CRANKER_KEYPAIR"]]["subPathExpr"]
    (claim,) = STATEFUL_SET["spec"]["volumeClaimTemplates"]
    assert mounts[env["CRANKER_STATE_DIR"]]["name"] == claim["metadata"]["name"]


def test_a_pod_may_send_udp_only_for_dns_and_to_public_leaders():
    policy = yaml.safe_load((ROOT / "deploy/kubernetes/networkpolicy.yaml").read_text())["spec"]
    assert policy["podSelector"] == STATEFUL_SET["spec"]["selector"]
    assert {port["protocol"] for rule in policy["ingress"] for port in rule["ports"]} == {"TCP"}

    def within(host, block):
        inside = [ip_address(host) in ip_network(c) for c in (block["cidr"], *block["except"])]
        return inside[0] and not any(inside[1:])

    def allowed(host, number):
        return any(
            port["protocol"] == "UDP"
            and port["port"] <= number <= port.get("endPort", port["port"])
            for rule in policy["egress"]
            if "to" not in rule or any(within(host, peer["ipBlock"]) for peer in rule["to"])
            for port in rule["ports"]
        )

    assert allowed("64.130.50.23", 8009)
    assert allowed("10.96.0.10", 53)
    assert not allowed("64.130.50.23", 123)
    assert not any(allowed(host, 8009) for host in ("10.0.0.1", "192.168.1.1", "169.254.0.7"))


@needs("kubectl")
def test_the_shard_count_follows_the_replicas(tmp_path):
    folder = shutil.copytree(ROOT / "deploy/kubernetes", tmp_path / "kubernetes")
    manifest = folder / "statefulset.yaml"
    manifest.write_text(manifest.read_text().replace("replicas: 2", "replicas: 5"))
    built = output_of("kubectl", "kustomize", folder, env={"PATH": os.environ["PATH"]})
    assert "value: $(POD_INDEX)/5\n" in built
    assert "kind: NetworkPolicy" in built
