import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
from paths import ROOT

import pgcore
from pgcore._base import builds, core
from pgcore._base.builds import usable_builds


def python(build, *arguments):
    environment = os.environ | {"PGCORE_BUILD": build}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("build", usable_builds())
def test_every_build_that_the_cpu_runs_passes_the_core_tests(build):
    assert python(build, "-c", "import pgcore; print(pgcore.BUILD)").stdout.strip() == build
    if build != pgcore.BUILD:
        run = python(build, "-m", "pytest", "-q", "-m", "core and not slow")
        assert run.returncode == 0, run.stdout


def test_a_build_that_cannot_run_is_refused():
    assert "PGCORE_BUILD=v9" in python("v9", "-c", "import pgcore").stderr


@pytest.mark.core
def test_the_build_in_use_gives_the_known_answers():
    assert core.wrong_answers() == []


def test_a_build_with_wrong_answers_is_passed_over(monkeypatch):
    """`.ci/run planted` does this with a real fault."""

    def import_module(name):
        if name.endswith("v4"):
            raise ImportError("it computes wrong results in add_row_dots")
        return SimpleNamespace()

    monkeypatch.delenv("PGCORE_BUILD", raising=False)
    monkeypatch.setattr(builds, "usable_builds", lambda: ["v4", "v3"])
    monkeypatch.setattr(builds, "import_module", import_module)
    with pytest.warns(UserWarning, match="v4 build.*add_row_dots; the v3 build takes its place"):
        assert builds.import_build().BUILD == "v3"
    monkeypatch.setenv("PGCORE_BUILD", "v4")
    with pytest.raises(ImportError, match="add_row_dots"):
        builds.import_build()
