"""Exact answers, against plain linear algebra, finite differences and sampling."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tabular_cases import corridor_table, random_arrays, random_policy

import pgcore
from pgcore import TabularMDP, exact

OBJECTIVES = {
    "start value": ({}, {"gamma": 0.9}),
    "undiscounted": ({}, {}),
    "time limit": ({}, {"gamma": 0.9, "max_episode_steps": 3}),
    "average reward": ({"episodic": False}, {"objective": "average-reward"}),
    "average value": ({"episodic": False}, {"objective": "average-value", "gamma": 0.8}),
}
each_objective = pytest.mark.parametrize(("kind", "goal"), OBJECTIVES.values(), ids=OBJECTIVES)


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.integers(0, 10**6), st.integers(1, 7), st.integers(1, 3), st.floats(0, 0.99))
def test_values_solve_the_bellman_equations(seed, states, actions, gamma):
    arrays = random_arrays(seed, states, actions, episodic=False)
    mdp, transitions, rewards = TabularMDP(**arrays), arrays["transitions"], arrays["rewards"]
    probs = np.random.default_rng(seed).dirichlet(np.ones(actions), states)
    moves, paid = np.einsum("sa,sat->st", probs, transitions), (probs * rewards).sum(axis=1)
    v = np.linalg.solve(np.eye(states) - gamma * moves, paid)
    mu = np.linalg.matrix_power(moves, 2**16)[0]

    start = exact.solve(probs, mdp, gamma=gamma)
    np.testing.assert_allclose(start.q, rewards + gamma * transitions @ v, atol=1e-9)
    np.testing.assert_allclose([start.J, *start.v], [arrays["start"] @ v, *v], atol=1e-9)
    np.testing.assert_allclose(exact.stationary_distribution(probs, mdp), mu, atol=1e-8)
    average = exact.solve(probs, mdp, objective="average-reward")
    np.testing.assert_allclose(average.v, paid - mu @ paid + moves @ average.v, atol=1e-8)
    assert mu @ average.v == pytest.approx(0, abs=1e-8)
    value = exact.solve(probs, mdp, objective="average-value", gamma=gamma).J
    assert value == pytest.approx(average.J / (1 - gamma))


@each_objective
@pytest.mark.parametrize(
    ("extras", "network"),
    [
        ({}, {}),
        ({"observations": [0, 1, 0, 1], "action_masks": 1 - np.eye(4, 3)}, {"hidden": (3,)}),
        ({"observations": np.sin(np.arange(24)).reshape(4, 3, 2)}, {"score_actions": True}),
    ],
    ids=["table", "aliased and masked mlp", "action features"],
)
def test_the_gradient_matches_finite_differences(kind, goal, extras, network):
    mdp = TabularMDP(**random_arrays(3, actions=3, **kind), **extras)
    policy = random_policy(mdp, **network)
    centre, gradient = policy.parameters, exact.solve(policy, mdp, **goal).gradient

    def value_at(parameters):
        policy.parameters = parameters
        return exact.solve(policy, mdp, **goal).J

    steps = 0.01 * np.eye(len(centre))
    slopes = [(value_at(centre + step) - value_at(centre - step)) / 0.02 for step in steps]
    np.testing.assert_allclose(gradient, slopes, atol=1e-3 * np.abs(slopes).max())


@each_objective
def test_evaluate_estimates_exact_j(kind, goal):
    mdp = TabularMDP(**random_arrays(4, **kind))
    policy = random_policy(mdp)
    sampled = pgcore.evaluate(policy, mdp, 100 if kind else 20_000, **goal)
    low, high = sampled.ci
    assert sampled.mean == pytest.approx(exact.solve(policy, mdp, **goal).J, abs=high - low)


@pytest.mark.parametrize("limit", [None, 2])
def test_the_stationary_distribution_is_the_share_of_steps(limit):
    mdp = TabularMDP(**random_arrays(5), time_limit=limit)
    policy = random_policy(mdp)
    obs = pgcore.rollout(policy, pgcore.make_vec(mdp, 64, seed=0), num_steps=1000).obs
    shares = np.bincount(obs.ravel(), minlength=4) / obs.size
    np.testing.assert_allclose(exact.stationary_distribution(policy, mdp), shares, atol=0.01)


@each_objective
def test_the_optimum_is_the_best_deterministic_policy(kind, goal):
    mdp = TabularMDP(**random_arrays(6, **kind))
    if "max_episode_steps" in goal:  # so long that the clock does not matter
        goal = goal | {"gamma": 0.5, "max_episode_steps": 40}
    tables = [np.eye(2)[list(choice)] for choice in itertools.product((0, 1), repeat=4)]
    best = max(exact.solve(table, mdp, **goal).J for table in tables)
    assert exact.optimum(mdp, **goal) == pytest.approx(best, rel=1e-7)


def sparse_arrays(seed):
    """A small problem rich in loops, dead ends, masks and ties. Its last state is terminal."""
    rng = np.random.default_rng(seed)
    states, actions = rng.integers(3, 7), 2
    targets = rng.integers(states, size=(2, states, actions))
    targets[0] = np.where(rng.random((states, actions)) < 0.2, np.c_[:states], targets[0])
    chance = rng.choice([1, 1, 1, 0.5, 0.25], (states, actions, 1))
    masks = rng.random((states, actions)) < 0.8
    masks[np.arange(states), rng.integers(actions, size=states)] = True
    return {
        "transitions": np.sum([chance, 1 - chance] * np.eye(states)[targets], axis=0),
        "rewards": rng.choice([-3, -1, -1, 0, 0, 1, 2], (states, actions)),
        "start": np.eye(states)[rng.integers(states - 1, size=2)].mean(axis=0),
        "terminal": [states - 1],
        "action_masks": masks,
    }


def brute_force(transitions, rewards, start, terminal, action_masks):
    """Each objective's best value over the deterministic policies, or None if there is none."""
    states = np.arange(len(start) - 1)
    start, identity = start[states], np.eye(len(states))
    discounted, totals, rates, pays = [], [], [], False
    for choice in itertools.product(*map(np.flatnonzero, action_masks[states])):
        moves, paid = transitions[states, choice][:, states], rewards[states, choice]
        discounted.append(start @ np.linalg.solve(identity - 0.9 * moves, paid))
        limit = np.linalg.matrix_power((identity + moves) / 2, 2**16)
        shares = start @ limit
        recurring = shares > 1e-9
        pays |= ((limit @ paid)[recurring] > 1e-9).any()
        if not paid[recurring].any():
            totals.append(start @ np.linalg.solve(identity - moves + limit, paid))
        if shares.sum() > 1 - 1e-9:
            rates.append(shares @ paid)
    return [
        ({"gamma": 0.9}, max(discounted)),
        ({}, None if pays else max(totals, default=None)),
        ({"objective": "average-reward"}, max(rates, default=None)),
    ]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.integers(0, 10**6))
def test_the_optimum_matches_brute_force_among_loops_and_dead_ends(seed):
    arrays = sparse_arrays(seed)
    mdp = TabularMDP(**arrays)
    for goal, best in brute_force(**arrays):
        if best is None:
            with pytest.raises(exact.NoExactAnswer, match=r"no optimum|continuing tasks"):
                exact.optimum(mdp, **goal)
        else:
            assert exact.optimum(mdp, **goal) == pytest.approx(best, abs=1e-8)


END = -1


def maze(*states):
    """Each state lists its actions as (next state, reward). Episodes start in the first."""
    table = np.array([*states, [(END, 0)] * len(states[0])])
    rows = np.eye(len(table))
    return TabularMDP(rows[table[..., 0].astype(int)], table[..., 1], rows[0], [len(states)])


@pytest.mark.parametrize("other", [(1, 1), (END, -500)], ids=["no way out", "a way out"])
def test_a_loop_that_pays_for_ever_leaves_no_optimum(other):
    mdp = maze([(1, -100), (END, 0)], [(1, 1), other])
    with pytest.raises(exact.NoExactAnswer, match="state 1 pays for ever"):
        exact.optimum(mdp)
    assert exact.optimum(mdp, max_episode_steps=1000) == 899
    assert exact.optimum(mdp, objective="average-reward") == pytest.approx(1)


@pytest.mark.parametrize(
    ("states", "best"),
    [
        ([[(1, 9), (END, 2)], [(1, -1), (1, -1)]], 2),
        ([[(1, 9), (END, 2)], [(1, 0), (1, -1)]], 9),
        ([[(0, 0), (END, -1)]], 0),
        ([[(1, 0.1), (END, 2)], [(2, 0.2), (3, 0)], [(0, -0.3), (3, 0)], [(3, -1)] * 2], 2),
        ([[(END, 1), (1, 0), (END, -1e15)], [(END, 2)] * 3], 2),
    ],
    ids=["dead end", "free dead end", "free loop", "loop that cancels", "huge penalty"],
)
def test_the_undiscounted_optimum_is_the_best_total(states, best):
    assert exact.optimum(maze(*states)) == pytest.approx(best)


def test_a_huge_penalty_does_not_blur_the_best_average_reward():
    mdp = maze([(1, 0), (0, -1e15)], [(1, 3), (0, 0)])
    assert exact.optimum(mdp, objective="average-reward") == pytest.approx(3)


def test_an_end_that_chance_would_never_find_is_found():
    lock = maze(*[[(0, -1), (state + 1, -1)] for state in range(700)])
    assert exact.optimum(lock) == -700


@pytest.mark.parametrize("setting", [{"gamma": 0.9}, {"max_episode_steps": 5}], ids=str)
def test_the_optimum_refuses_a_setting_that_it_would_ignore(setting):
    with pytest.raises(ValueError, match=f"leave {next(iter(setting))} out"):
        exact.optimum("AccessControl-v0", objective="average-reward", **setting)


def test_the_callers_source_stays_open():
    mdp, closed = TabularMDP(**random_arrays(0)), []
    mdp.close = lambda: closed.append(True)
    exact.solve(np.full((4, 2), 0.5), mdp)
    exact.optimum(mdp)
    assert not closed


@pytest.mark.parametrize("p", [1e-30, 1e-9, 0.3, 1 - 2**-40])
def test_a_policy_that_hardly_terminates_keeps_its_precision(p):
    value = exact.solve(corridor_table(p), "ShortCorridor-v0").J
    assert value == pytest.approx((2 * p - 4) / (p * (1 - p)), rel=1e-12)


def test_a_periodic_chain_has_averages():
    swing = TabularMDP(np.eye(2)[::-1, None], [[0], [2]], [1, 0])
    solution = exact.solve(np.ones((2, 1)), swing, objective="average-reward")
    np.testing.assert_allclose([solution.J, *solution.v], [1, -0.5, 0.5])
    assert exact.optimum(swing, objective="average-reward") == pytest.approx(1)


def test_a_loop_that_is_never_entered_does_no_harm():
    actions = np.zeros(48, int)  # up, which never ends, except along the cliff's edge
    actions[24:35], actions[35] = 1, 2
    solution = exact.solve(np.eye(4)[actions], "CliffWalking-v1")
    assert solution.J == -13
    assert np.isfinite(solution.logit_gradient).all()


def test_questions_without_an_answer_get_clear_errors():
    def refused(message):
        return pytest.raises(exact.NoExactAnswer, match=message)

    with refused("never terminates"):
        exact.solve(corridor_table(1), "ShortCorridor-v0")
    with refused("continuing tasks"):
        exact.solve(corridor_table(0.5), "ShortCorridor-v0", objective="average-reward")
    with refused("limit is 20000"):
        exact.optimum("ShortCorridor-v0", max_episode_steps=10**9)
    with refused("not a TabularMDP"):
        exact.optimum("CartPole-v1")
    with refused("pays for ever"):
        exact.optimum("AccessControl-v0")
    islands = TabularMDP(np.eye(2)[:, None], [[0], [1]], [0.5, 0.5])
    with refused("no single stationary distribution"):
        exact.stationary_distribution(np.ones((2, 1)), islands)
    with refused("limit is 2048"):
        exact.optimum("FrozenLake-v1", env_kwargs={"desc": ["S" + "F" * 2048 + "G"]})
    with pytest.raises(ValueError, match="other spaces"):
        exact.solve(random_policy("FrozenLake-v1"), "ShortCorridor-v0")
    with pytest.raises((TypeError, ValueError), match="deterministic"):
        exact.solve(corridor_table(0.5), "ShortCorridor-v0", deterministic="no")
    with pytest.raises(ValueError, match="masked action"):
        exact.solve(np.full((500, 6), 1 / 6), "Taxi-v4")
