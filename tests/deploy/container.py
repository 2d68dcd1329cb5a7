"""A Debian root booted with its own systemd, on a network that has only loopback."""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tenacity import Retrying, stop_after_delay, wait_fixed

from tests.support.tools import ROOT, output_of, running

_CGROUPS = Path("/sys/fs/cgroup")
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def eventually(check, within_s=120):
    """Repeat until it no longer raises."""
    return Retrying(stop=stop_after_delay(within_s), wait=wait_fixed(0.5), reraise=True)(check)


class Container:
    def __init__(self, init_pid):
        self._enter = ("nsenter", "--all", f"--target={init_pid}", "sh", "-ec")

    def start(self, script, **streams):
        command = (*self._enter, f"cd /root/cranker; {script}")
        environment = {"PATH": _PATH, "HOME": "/root", "LANG": "C.UTF-8"}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | streams
        return subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, text=True, **streams
        )

    def sh(self, script, code=0):
        """What the script printed, on either stream."""
        with self.start(script) as process:
            said, _ = process.communicate()
        assert process.returncode == code, f"{script}\n{said}"
        return said


@contextmanager
def booted(template, folder):
    """A copy of the template, with this checkout in /root/cranker and uv's cache in /cache."""
    root = folder / "root"
    output_of("cp", "-a", template, root)
    (root / "etc/hostname").write_text("localhost\n")  # or sudo tries to look its name up
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    clone = root / "root/cranker"
    for name in output_of("git", "ls-files", "--cached", "--others", "--exclude-standard").split():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, clone / name)
    shutil.copy(shutil.which("uv") or ROOT / ".uv/bin/uv", root / "usr/local/bin")
    cache = output_of("./uvw", "cache", "dir").strip()
    nspawn = ("systemd-nspawn", "--boot", "--register=no", "--keep-unit", "--private-network")
    options = (
        "--console=passive",
        f"--directory={root}",
        f"--bind={cache}:/cache",
        f"--machine=cranker-{os.getpid()}",
    )
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, root)
        groups = [stack.enter_context(_cgroup(each)) for each in _hierarchies()]
        joining = "".join(f"echo $$ >{group}/cgroup.procs; " for group in groups)
        command = ("sh", "-ec", joining + 'exec "$@"', "sh", *nspawn, *options)
        process = stack.enter_context(running(*command, log=folder / "boot.log"))

        def reach():
            [init_pid] = output_of("pgrep", "-x", "-P", str(process.pid), "systemd").split()
            container = Container(init_pid)
            container.sh("systemctl is-active multi-user.target")
            return container

        yield eventually(reach, 60)


def _hierarchies():
    separate = [_CGROUPS / name for name in ("systemd", "unified") if (_CGROUPS / name).is_dir()]
    return separate or [_CGROUPS]


@contextmanager
def _cgroup(hierarchy):
    """The container's systemd takes over the group that it starts in, so it gets its own."""
    group = hierarchy / f"cranker-test-{os.getpid()}"
    group.mkdir()
    try:
        yield group
    finally:
        for path, _, _ in os.walk(group, topdown=False):
            with suppress(OSError):
                Path(path).rmdir()
