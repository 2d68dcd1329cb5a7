import re
import sys
from pathlib import Path

from tests.support.tools import ROOT, needs, output_of

FOLDER = ROOT / "deploy/systemd"
UNIT = (FOLDER / "cranker.service").read_text()


@needs("systemd-analyze")
def test_systemd_finds_no_fault(tmp_path):
    # `verify` insists that the command exists.
    unit = tmp_path / "cranker.service"
    unit.write_text(UNIT.replace("/opt/cranker/bin", str(Path(sys.executable).parent)))
    # It only warns of a line that it does not understand, so its silence is part of the check.
    said = output_of("sh", "-c", 'systemd-analyze verify "$0" 2>&1', unit)
    assert "cranker.service" not in said


@needs("systemd-analyze")
def test_the_exposure_is_low():
    report = output_of("systemd-analyze", "security", "--offline=true", FOLDER / "cranker.service")
    assert float(re.search(r"exposure level for cranker.service: ([\d.]+)", report)[1]) < 2.5


def test_the_operators_commands_see_what_the_service_sees():
    script = (FOLDER / "crankerctl").read_text()
    properties = set(re.findall(r"--property=(\S+)", script))
    properties.add("User=" + re.search(r"--uid=(\w+)", script)[1])
    shared = r"^(?:User|UMask|EnvironmentFile|LimitCORE|StateDirectory\w*)=.*$"
    assert properties >= set(re.findall(shared, UNIT, re.M))
    assert "CRANKER_KEYPAIR=" + re.search(r"LoadCredential=wallet:(.+)", UNIT)[1] in script
