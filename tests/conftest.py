import itertools
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from pgcore import cli
from pgcore._base.processes.crew import Crew, Crews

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


@pytest.fixture(scope="session")
def _kept_crews():
    crews = {}
    yield crews
    for crew in crews.values():
        Crew.close(crew)


@pytest.fixture(autouse=True)
def _reuse_workers(request, monkeypatch, _kept_crews):
    """A start takes longer than most tests. Those of starting and ending have `own_workers`."""
    if request.node.get_closest_marker("own_workers"):
        return
    taken = set()

    def take(crews, host, label, size, threads):
        key = next(key for n in itertools.count() if (key := (size, n)) not in taken)
        taken.add(key)
        crew = _kept_crews.setdefault(key, Crew(host, label, size, threads))
        crew._label, crew.close = label, lambda: taken.discard(key)
        crews._all.add(crew)
        return crew

    monkeypatch.setattr(Crews, "take", take)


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


@pytest.fixture(autouse=True, scope="session")
def hears_ctrl_c():
    """A shell starts a background job with SIGINT ignored, which its children would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
