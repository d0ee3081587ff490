"""The pytest-benchmark suite: `python -m pytest benchmarks`."""

import pytest

from benchmarks import cases
from benchmarks.workloads import WORKLOADS


def pytest_generate_tests(metafunc):
    if "call" in metafunc.fixturenames:
        folder = metafunc.config.cache.mkdir("benchmarks")
        calls = cases.public_calls(folder)
        metafunc.parametrize("call", calls.values(), ids=list(calls))


@pytest.mark.parametrize("name", WORKLOADS)
def test_workload(benchmark, name):
    benchmark.extra_info["steps_per_call"] = WORKLOADS[name].batch_size
    assert benchmark(cases.workload_call(WORKLOADS[name]))


@pytest.mark.parametrize("name", cases.algorithm_trainers())
def test_algorithm(benchmark, name):
    assert benchmark(cases.algorithm_trainers()[name]().step)["steps"] > 0


def test_public_call(benchmark, call):
    benchmark(call)
