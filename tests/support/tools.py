"""For tests that need a program which the machine may not have."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def needs(tool):
    return pytest.mark.skipif(not shutil.which(tool), reason=f"{tool} is not on PATH")


def output_of(*command, cwd=ROOT, **options):
    """What a command prints. The test fails, showing all of it, if the command does."""
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
