"""The pytest-benchmark suite: `python -m pytest benchmarks`. Each case checks the work it timed."""

import numpy as np
import pytest

import pgcore
from benchmarks import cases
from benchmarks.workloads import WORKLOADS


def pytest_generate_tests(metafunc):
    if "call" in metafunc.fixturenames:
        folder = metafunc.config.cache.mkdir("benchmarks")
        calls = cases.public_calls(folder)
        metafunc.parametrize("call", calls.values(), ids=list(calls))


def time_learning(benchmark, trainer):
    before = trainer.policy.parameters
    metrics = benchmark(trainer.step)
    assert metrics["steps"] == trainer.steps > 0
    trainer.train(trainer.steps + 20_000)  # a search may keep its first policy for a while
    assert np.isfinite(trainer.policy.parameters).all()
    assert not np.array_equal(trainer.policy.parameters, before)


@pytest.mark.parametrize("name", [name for name, load in WORKLOADS.items() if load.algo])
def test_workload(benchmark, name):
    workload = WORKLOADS[name]
    benchmark.extra_info["steps_per_call"] = workload.batch_size
    trainer = pgcore.Trainer(workload.env_id, cases.workload_config(workload))
    time_learning(benchmark, trainer)
    assert trainer.steps == trainer.iterations * workload.batch_size


def test_env_step(benchmark):
    count = WORKLOADS["env-step"].num_envs
    step = cases.stepping(count)
    before = step()[0]
    obs, rewards, *_ = benchmark(step)
    assert obs.shape == (count, 4) and (obs != before).any(axis=1).all()
    assert rewards.mean() > 0.5


@pytest.mark.parametrize("name", cases.algorithm_trainers())
def test_algorithm(benchmark, name):
    time_learning(benchmark, cases.algorithm_trainers()[name]())


def test_public_call(benchmark, call):
    """Numbers come back finite, and not all zero."""
    result = benchmark(call)
    if isinstance(result, pgcore.Batch):
        assert result.valid.all() and result.rewards.all()
    elif isinstance(result, pgcore.Evaluation):
        assert result.mean > 20  # a random policy's return
    elif isinstance(result, pgcore.Trainer):
        assert result.step()["steps"] > 0
    elif result is not None:
        values = result[0] if isinstance(result, tuple) else np.asarray(result)
        assert np.isfinite(values).all() and (values.any() or values.size == 1)
