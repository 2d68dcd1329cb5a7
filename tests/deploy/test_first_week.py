"""docs/operations.md under a real systemd. It takes minutes and root, so it must be asked for."""

import json
import os
import re

import pytest
from solders.keypair import Keypair

from tests.deploy.container import booted, eventually
from tests.support.tools import needs

TEMPLATE = os.environ.get("TEST_SYSTEMD_ROOT")
INSTALL = "UV_OFFLINE=1 UV_CACHE_DIR=/cache deploy/systemd/install"
SETTINGS = "/etc/cranker/cranker.env"

pytestmark = [
    needs("systemd-nspawn"),
    pytest.mark.skipif(not TEMPLATE, reason="TEST_SYSTEMD_ROOT names no root to boot"),
    pytest.mark.timeout(1_200),
]


def test_the_first_week(tmp_path):
    with booted(TEMPLATE, tmp_path) as machine:
        machine.sh(INSTALL)
        try:
            make_a_wallet(machine.sh)
            rehearse(machine)
            go_live_and_watch(machine.sh)
            take_profit_and_stop(machine.sh)
        finally:
            print(machine.sh("journalctl -u cranker -u localnet -n 40 --no-pager"))


def answer(sh, command):
    return json.loads(sh(f"sudo crankerctl {command} --json 2>/dev/null"))


def earns(sh):
    won = answer(sh, "report")["turns_won"]
    eventually(lambda: sh(f"sudo crankerctl report --csv | tail -1 | grep -qv '^{won},'"))


def make_a_wallet(sh):
    said = sh("sudo crankerctl check", 2)
    assert "/etc/cranker/wallets holds no key file" in said and "credentials" not in said
    address = sh("sudo crankerctl wallet new wallet.json 2>/dev/null").strip()
    sh("sudo install -m 600 wallet.json /etc/cranker/wallets/")
    sh(
        "systemd-run --unit=localnet --same-dir -p StandardOutput=file:/root/localnet.env "
        "/opt/cranker/bin/cranker localnet --profile fast --runs 1 --forever --keypair wallet.json"
    )
    eventually(lambda: sh("grep -q CRANKER_PROGRAM_ID /root/localnet.env"))
    sh(f"grep -Eo 'CRANKER_(RPC_URL|PROGRAM_ID)=.*' /root/localnet.env >>{SETTINGS}")
    assert address in sh("sudo crankerctl wallet show")
    assert "FAIL" not in sh("sudo crankerctl check")

    other = sh("sudo crankerctl wallet new 'o $HOME.json' 2>/dev/null").strip()
    assert other in sh("sudo CRANKER_KEYPAIR='o $HOME.json' crankerctl wallet show")
    assert "did you mean" in sh("sudo CRANKER_DRYRUN=1 crankerctl check", 2)
    assert "HTTPS_PROXY is set" in sh("sudo https_proxy='u:\"$\\@127.0.0.1:1' crankerctl check")


def rehearse(machine):
    sh = machine.sh
    sh(f"echo CRANKER_DRY_RUN=off >>{SETTINGS}")
    before = answer(sh, "wallet show")
    assert "--dry-run" in sh("CRANKER_DRY_RUN=1 sudo crankerctl run", 2)
    assert "--dry-run" in sh("sudo CRANKER_DRY_RUN=0 crankerctl run", 2)
    assert "CRANKER_PAYOUT is empty" in sh("sudo CRANKER_PAYOUT= crankerctl check", 2)
    for command in ("crankerctl run --dry-run", "CRANKER_DRY_RUN=1 crankerctl run"):
        with machine.start(f"echo $$ >/root/pid; exec env {command}") as dry:
            eventually(lambda: sh("sudo crankerctl status | grep -q 'It would turn 1 run'"))
            sh("kill -INT $(cat /root/pid)")
            assert "nothing was sent" in dry.communicate()[0].lower() and dry.returncode == 0
    wait = "until crankerctl status 2>&1 | grep -q 'It would turn 1 run'; do sleep 1; done"
    typed = f"({wait}; printf '\\003'; sleep 10) | script -qec 'crankerctl run --dry-run' /dev/null"
    assert "nothing was sent" in sh(typed).lower()  # Ctrl-C at a terminal
    assert answer(sh, "wallet show") == before
    assert sh("ls -A /var/lib/cranker; ls /run | grep crankerctl || true") == ""


def go_live_and_watch(sh):
    sh("sudo systemctl enable --now cranker")
    earns(sh)
    eventually(lambda: sh("systemctl status cranker | grep -q Ready"))
    assert "Paused" in sh("sudo crankerctl pause")
    assert "Resumed" in sh("sudo crankerctl resume")
    assert "(0.02 SOL)" in sh("sudo CRANKER_MAX_LOSS='0.02 SOL' crankerctl reload")
    sh(f"echo CRANKER_MAX_LOSS_PER_HOUR=5000000 >>{SETTINGS}; sudo systemctl reload cranker")
    limits = [limit["limit_lamports"] for limit in answer(sh, "status")["limits"]]
    assert limits == [5_000_000, 20_000_000]
    assert "Total" in sh("sudo crankerctl report --by day")
    sh("cd /root; sudo crankerctl backup books.sqlite3; test -s books.sqlite3")


def take_profit_and_stop(sh):
    cold = Keypair().pubkey()
    assert "Sent 0.01" in sh(f"sudo crankerctl wallet withdraw {cold} '0.01 SOL' --yes")
    sh(f"echo CRANKER_PAYOUT={cold} >>{SETTINGS}; sudo systemctl restart cranker")
    eventually(lambda: sh("journalctl -u cranker | grep -q paid_out"))

    sh(f"sudo systemctl stop cranker; sudo crankerctl backup saved.sqlite3; {INSTALL}")
    sh("sudo crankerctl restore saved.sqlite3")
    sh("sudo systemctl start cranker")
    earns(sh)

    sh("sudo systemctl disable --now cranker")
    sh(f"sudo crankerctl wallet withdraw {cold} --empty --yes")
    assert set(re.findall(r"\d+\.\d+", sh("sudo crankerctl wallet show | head -2"))) == {
        "0.000000000"
    }
    rows = sh("sudo crankerctl export >books.csv; cut -d, -f7 books.csv").split()[1:]
    assert sum(map(int, rows)) == -10 * 10**9  # all that the localnet gave it
    assert sh("find /var/lib/cranker ! -user cranker") == ""
