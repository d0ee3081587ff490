"""Slow compiled environments are stepped in smaller blocks, which changes no result."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from maze import make

import pgcore

MILLISECOND = 3_000_000
CONFIGS = [
    pgcore.PPO(num_steps=9, minibatch_size=16, epochs=2),
    pgcore.Reinforce(episodes=70, normalize_obs=True),
    pgcore.Reinforce(min_steps=900, baseline="value"),
    pgcore.ActorCritic(num_steps=2),
]


def costing(cycles):
    env = make()
    vars(env)["_cost"] = cycles
    return env


@pytest.mark.parametrize(
    ("cycles", "num_envs", "size"),
    [(100, 8, 4), (100, 512, 64), (MILLISECOND, 8, 1), (30_000, 32, 2), (MILLISECOND, 1024, 4)],
)
def test_blocks_follow_the_cost(cycles, num_envs, size):
    assert costing(cycles).open(num_envs).block_size == size


@settings(max_examples=30)
@given(
    st.sampled_from(CONFIGS),
    st.integers(1, 40),
    st.sampled_from([12_000, 30_000, MILLISECOND]),
    st.sampled_from([1, 3]),
)
def test_the_cost_changes_no_bit(config, num_envs, cycles, threads):
    def run(cycles):
        sized = config.replace(num_envs=num_envs, hidden=(5,))
        trainer = pgcore.Trainer(costing(cycles), sized, threads=threads)
        rows = [trainer.step() | {"seconds": 0, "steps_per_second": 0} for _ in range(3)]
        result = pgcore.evaluate(trainer.policy, trainer.source, 50, num_envs=num_envs)
        batch = pgcore.rollout(trainer.policy, trainer.source, episodes=11, seed=0)
        return rows, trainer.archive().arrays, vars(result), vars(batch)

    np.testing.assert_equal(run(cycles), run(100))
