"""Rebuilds the shipped programs: `python -m cranker.localnet.standin.build`. Needs ziglang."""

import subprocess
import sys
import tempfile
from pathlib import Path

from cranker.localnet.standin.linker import link
from cranker.localnet.standin.program import VERSIONS, elf_path

_SOURCE = Path(__file__).parent / "source" / "program.c"
_FLAGS = (
    *("-target", "bpfel-freestanding", "-mcpu=v2", "-O2", "-g0"),
    *("-fno-builtin", "-fno-jump-tables", "-fno-strict-aliasing", "-fwrapv"),
    *("-mllvm", "-bpf-stack-size=4096", "-Wall", "-Werror"),
)


def build(version: int) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "program.o"
        compiler = [sys.executable, "-m", "ziglang", "cc", *_FLAGS, f"-DVERSION={version}"]
        subprocess.run([*compiler, "-c", _SOURCE, "-o", output], check=True, timeout=150)
        return link(output.read_bytes())


if __name__ == "__main__":
    for each in VERSIONS:
        print(f"{elf_path(each)}: {elf_path(each).write_bytes(build(each))} bytes")
