import pytest

import pgcore
from pgcore._base import core

pytestmark = pytest.mark.core

LONG = 10**9  # cycles, and so worth sharing


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
def test_each_task_runs_once(threads):
    context = core.Context(threads=threads)
    for count in (0, 1, 2, 3, 5, 7, 8, 63, 64, 65, 1021):
        runs, workers = core.run_tasks(context, count=count, cost=LONG)
        assert runs == [1] * count
        assert set(workers) <= set(range(threads))


@pytest.mark.parametrize("threads", [2, 5])
def test_workers_take_what_a_busy_caller_leaves(threads):
    context = core.Context(threads=threads)
    runs, workers = core.run_tasks(context, count=37, cost=LONG, helpers=36)
    assert runs == [1] * 37
    assert context.shared_tasks == 37 - workers.count(0) >= 36


def test_little_work_stays_with_the_caller():
    context = core.Context(threads=3)
    assert core.run_tasks(context, count=5, cost=1) == ([1] * 5, [0] * 5)


@pytest.mark.parametrize("failing", [0, 18, 36])
def test_a_failure_reaches_the_caller_and_the_pool_goes_on(failing):
    context = core.Context(threads=3)
    with pytest.raises(pgcore.NumericalError, match=f"task {failing} failed"):
        core.run_tasks(context, count=37, cost=LONG, failing=failing)
    assert core.run_tasks(context, count=37, cost=LONG)[0] == [1] * 37
