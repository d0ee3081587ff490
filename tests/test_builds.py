import os
import subprocess
import sys
from pathlib import Path

import pytest

import pgcore
from pgcore._builds import usable_builds


def python(build, *arguments):
    environment = os.environ | {"PGCORE_BUILD": build}
    command = [sys.executable, *arguments]
    root = Path(__file__).parent.parent
    return subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)


@pytest.mark.parametrize("build", usable_builds())
def test_every_build_that_the_cpu_runs_passes_the_core_tests(build):
    assert python(build, "-c", "import pgcore; print(pgcore.BUILD)").stdout.strip() == build
    if build != pgcore.BUILD:
        run = python(build, "-m", "pytest", "-q", "-m", "core and not slow")
        assert run.returncode == 0, run.stdout


def test_a_build_that_cannot_run_is_refused():
    assert "PGCORE_BUILD=v9" in python("v9", "-c", "import pgcore").stderr
