import os

import pytest
from hypothesis import HealthCheck, settings

from pgcore import cli

# The same examples on every run, and no clock: CI also runs these under emulation.
settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


@pytest.fixture
def pg(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, checks its status, and returns all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        actual = cli.main(command.split())
        printed = "".join(capsys.readouterr())
        assert actual == status, printed
        return printed

    return run


def _refuse_skip(report):
    """CI installs all that the tests can use, so a skip there is a test lost."""
    if report.skipped and os.environ.get("PGCORE_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped where nothing may be: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))
