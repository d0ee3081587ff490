"""The return estimators, against their definitions and each other's limits."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from reference import assert_close

from pgcore import returns

pytestmark = pytest.mark.core

FRACTIONS = st.sampled_from([0.0, 0.3, 0.9, 1.0])


@st.composite
def transitions(draw):
    """(rewards, next_values, terminated, truncated)."""
    shape = draw(st.integers(1, 12)), draw(st.sampled_from([1, 2, 3, 7, 8, 9, 17, 64, 67]))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    ending = draw(st.sampled_from([0, 0.15, 0.6]))
    return *rng.normal(size=(2, *shape)), *(rng.random((2, *shape)) < ending)


@given(transitions(), FRACTIONS, st.integers(1, 14))
def test_n_step_returns(data, gamma, n):
    expected = reference.n_step_returns(*data, gamma, n)
    assert_close(returns.n_step_returns(*data, gamma=gamma, n=n), expected)


@given(transitions(), FRACTIONS)
def test_reward_to_go_never_bootstraps(data, gamma):
    rewards, _, *ends = data
    expected = reference.n_step_returns(rewards, 0 * rewards, *ends, gamma, len(rewards))
    assert_close(returns.reward_to_go(rewards, *ends, gamma=gamma), expected)


@given(transitions(), FRACTIONS, FRACTIONS)
def test_gae_is_the_discounted_sum_of_td_errors(data, gamma, lam):
    rewards, next_values, terminated, truncated = data
    values = np.roll(np.where(terminated | truncated, 7.0, next_values), 1, axis=0)
    arrays = rewards, values, next_values, terminated, truncated
    assert_close(returns.gae(*arrays, gamma=gamma, lam=lam), reference.gae(*arrays, gamma, lam))


@given(transitions(), FRACTIONS, FRACTIONS)
def test_the_lambda_return_is_a_geometric_mixture_of_n_step_returns(data, gamma, lam):
    steps = len(data[0])
    shares = [(1 - lam) * lam**k for k in range(steps - 1)] + [lam ** (steps - 1)]
    mixture = sum(
        share * returns.n_step_returns(*data, gamma=gamma, n=n) for n, share in enumerate(shares, 1)
    )
    assert_close(returns.lambda_returns(*data, gamma=gamma, lam=lam), mixture)


@pytest.mark.parametrize(
    ("terminated", "truncated", "target"), [(False, True, 10), (True, False, 1), (True, True, 1)]
)
def test_only_a_truncation_bootstraps(terminated, truncated, target):
    data = [1, 5], [10, 100], [terminated, False], [truncated, False]
    assert returns.n_step_returns(*data, gamma=0.9, n=2)[0] == pytest.approx(target)
    assert returns.lambda_returns(*data, gamma=0.9, lam=0.5)[0] == pytest.approx(target)


@pytest.mark.parametrize("ends", [([0, 1, 0, 0], [0] * 4), ([0] * 4, [0, 1, 0, 0])])
def test_no_credit_crosses_an_episodes_end(ends):
    first, second = (
        returns.gae([1, 2, later, later], [3] * 4, [3] * 4, *ends, gamma=0.9, lam=0.9)
        for later in (0, 1e30)
    )
    np.testing.assert_array_equal(first[:2], second[:2])


def test_the_last_steps_reward_counts():
    zeros = np.zeros(3)
    advantages = returns.gae([0, 0, 1], zeros, zeros, zeros, zeros, gamma=0.5, lam=0.5)
    assert advantages.tolist() == [1 / 16, 1 / 4, 1]


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0)])
def test_no_steps_give_no_returns(shape):
    assert returns.reward_to_go(np.zeros(shape)).shape == shape
