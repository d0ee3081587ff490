"""Policies and critics against the float64 reference."""

import dataclasses

import numpy as np
import pytest
import reference
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import assert_close
from scipy import stats

import pgcore
from pgcore.model.network import Critic

pytestmark = pytest.mark.core


def box(*shape):
    return spaces.Box(-2, 2, shape)


OBSERVATIONS = {
    "one": box(1),
    "vector": box(5),
    "wide": box(37),
    "matrix": box(4, 4),
    "binary": spaces.MultiBinary(3),
    "discrete": spaces.Discrete(6, start=-2),
    "multi": spaces.MultiDiscrete([3, 4], start=[1, -1]),
    "tuple": spaces.Tuple([box(2), spaces.Discrete(3), spaces.MultiBinary(2)]),
    "nested": spaces.Dict(a=spaces.Discrete(2), b=spaces.Tuple([box(17), spaces.Discrete(4)])),
}
ACTIONS = {
    "single": spaces.Discrete(1),
    "two": spaces.Discrete(2),
    "offset": spaces.Discrete(3, start=-1),
    "many": spaces.Discrete(19),
    "heads": spaces.MultiDiscrete([2, 5, 3], start=[0, 3, -1]),
    "binary": spaces.MultiBinary(4),
    "scalar": spaces.Box(-3, 1, ()),
    "bounded": spaces.Box(np.float32([-1, 0, 10]), np.float32([1, 0.5, 30])),
    "half-open": spaces.Box(np.float32([0, -np.inf]), np.float32([np.inf, np.inf])),
    "matrix": box(3, 6),
}
WIDTHS = st.lists(
    st.sampled_from([1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 64, 67]), max_size=3
)
SPACES = st.sampled_from(list(OBSERVATIONS)), st.sampled_from(list(ACTIONS))
COUNTS = st.one_of(st.integers(1, 9), st.integers(1, 200))
ACTIVATIONS = st.sampled_from(["tanh", "relu"])


def draw(space, count, seed=0):
    batched = batch_space(space, count)
    batched.seed(seed)
    return batched.sample()


def randomise(network, rng):
    """Weights that keep every unit in its responsive range, with no zero bias to hide behind."""
    flat = rng.normal(0, 0.4, len(network.parameters))
    for weights, _ in network.layers(flat):
        weights *= 2 / np.sqrt(len(weights))
    network.parameters = flat
    return network.parameters.astype(float)


class Case:
    def __init__(self, observation_space, action_space, count, masked=False, **options):
        self.rng = rng = np.random.default_rng(count)
        self.policy = pgcore.Policy(observation_space, action_space, threads=1, **options)
        self.model = reference.like_policy(self.policy)
        self.theta = randomise(self.policy, rng)
        self.obs = draw(observation_space, count)
        self.x = reference.features(observation_space, self.obs)
        self.actions = draw(action_space, count)
        self.weights = rng.normal(size=count)
        self.discrete = not isinstance(action_space, spaces.Box)
        self.mask = None
        if masked and self.discrete:
            taken = reference.one_hot(action_space, self.actions)
            self.mask = (rng.random(taken.shape) < 0.5) | (taken > 0)

    def check(self):
        policy, model, theta, x, mask = self.policy, self.model, self.theta, self.x, self.mask
        assert len(theta) == model.size
        if self.discrete:
            assert_close(policy.probs(self.obs, mask=mask), model.probs(theta, x, mask))
        else:
            assert_close(
                policy.std(self.obs), model.moments(theta, x)[1].reshape(self.actions.shape)
            )
        assert_close(
            policy.log_prob(self.obs, self.actions, mask=mask),
            model.log_prob(theta, x, self.actions, mask),
        )
        assert_close(policy.entropy(self.obs, mask=mask), model.entropy(theta, x, mask))
        assert_close(
            policy.grad_log_prob(self.obs, self.actions, self.weights, mask=mask),
            model.gradient(theta, x, self.actions, self.weights, mask=mask),
        )
        best, expected = policy.act(self.obs, True, mask=mask), model.mode(theta, x, mask)
        if self.discrete:  # by likelihood, since two actions can tie
            best, expected = (model.log_prob(theta, x, a, mask) for a in (best, expected))
        assert_close(best, expected)


@pytest.mark.parametrize("observations", OBSERVATIONS)
def test_every_pair_of_spaces(observations):
    for action_space in ACTIONS.values():
        for hidden in [(), (7,)]:
            Case(OBSERVATIONS[observations], action_space, 21, hidden=hidden).check()


@settings(max_examples=250)
@given(*SPACES, WIDTHS, ACTIVATIONS, COUNTS, st.booleans())
def test_any_widths_depth_and_batch(observations, actions, hidden, activation, count, masked):
    spaces = OBSERVATIONS[observations], ACTIONS[actions]
    Case(*spaces, count, masked, hidden=hidden, activation=activation).check()


@settings(max_examples=100)
@given(SPACES[0], st.sampled_from(["scalar", "bounded", "matrix"]), WIDTHS, ACTIVATIONS, COUNTS)
def test_a_deviation_that_depends_on_the_state(observations, actions, hidden, activation, count):
    options = {"hidden": hidden, "activation": activation, "state_std": True}
    Case(OBSERVATIONS[observations], ACTIONS[actions], count, **options).check()


@pytest.mark.parametrize(("observations", "actions"), [("nested", "heads"), ("wide", "bounded")])
def test_every_batch_size_on_scratch_that_larger_ones_have_used(observations, actions):
    policy = None
    for count in range(200, 0, -1):
        case = Case(OBSERVATIONS[observations], ACTIONS[actions], count, True, hidden=(33, 5))
        policy = policy or case.policy
        policy.parameters = case.theta
        case.policy = policy
        case.check()


@settings(max_examples=60)
@given(st.integers(1, 18), st.integers(1, 18), WIDTHS, ACTIVATIONS, COUNTS, st.booleans())
def test_one_network_scores_each_action(actions, size, hidden, activation, count, masked):
    options = {"hidden": hidden, "activation": activation, "score_actions": True}
    Case(box(actions, size), spaces.Discrete(actions), count, masked, **options).check()


def test_linear_score_is_the_feature_less_its_mean():
    case = Case(box(5, 3), spaces.Discrete(5), 10, hidden=(), score_actions=True)
    for phi, action in zip(case.obs, case.actions, strict=True):
        preferences = np.exp(phi @ case.theta)
        expected = phi[action] - preferences / preferences.sum() @ phi
        assert_close(case.policy.grad_log_prob(phi, action), expected)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize(
    ("observation_space", "actions", "options"),
    [
        (OBSERVATIONS["tuple"], "heads", {}),
        (OBSERVATIONS["multi"], "bounded", {}),
        (OBSERVATIONS["tuple"], "bounded", {"state_std": True}),
        (box(3, 2), "offset", {"score_actions": True}),
    ],
)
def test_the_reference_gradient_matches_finite_differences(
    observation_space, actions, options, activation
):
    options = options | {"hidden": (5, 3), "activation": activation}
    case = Case(observation_space, ACTIONS[actions], 7, True, **options)
    model, x, mask = case.model, case.x, case.mask

    def objective(theta):
        log_probs = model.log_prob(theta, x, case.actions, mask)
        return case.weights @ log_probs + 0.3 * model.entropy(theta, x, mask).sum()

    gradient = model.gradient(case.theta, x, case.actions, case.weights, 0.3, mask)
    assert_close(gradient, reference.finite_differences(objective, case.theta), 1e-7)


def test_a_long_batch_keeps_its_digits():
    Case(box(5), ACTIONS["offset"], 30_001, hidden=(9,)).check()


def test_leading_dimensions_and_single_observations():
    case = Case(box(5), ACTIONS["heads"], 12, hidden=(8,))
    policy, obs, actions = case.policy, case.obs.reshape(3, 4, 5), case.actions.reshape(3, 4, 3)
    flat = policy.log_prob(case.obs, case.actions)
    assert_close(policy.log_prob(obs, actions), flat.reshape(3, 4))
    assert_close(policy.log_prob(obs[0, 1], actions[0, 1]), flat[1])
    assert policy.act(obs).shape == (3, 4, 3)
    assert_close(
        policy.grad_log_prob(obs, actions), policy.grad_log_prob(case.obs, case.actions, [1] * 12)
    )


def test_an_empty_batch():
    policy = pgcore.Policy(box(5), ACTIONS["two"])
    obs = np.zeros((0, 5))
    assert policy.probs(obs).shape == (0, 2)
    assert not policy.grad_log_prob(obs, policy.act(obs)).any()


@pytest.mark.parametrize("actions", ACTIONS)
def test_sampled_actions_are_in_the_space(actions):
    case = Case(box(5), ACTIONS[actions], 50, hidden=())
    for action in [*case.policy.act(case.obs), case.policy.act(case.obs[0])]:
        assert np.asarray(action) in ACTIONS[actions]


@pytest.mark.parametrize("masked", [False, True])
def test_joint_frequencies_of_several_heads(masked):
    case = Case(box(5), spaces.MultiDiscrete([4, 5]), 1, hidden=())
    mask, count = np.array([[1, 1, 1, 0, 0, 1, 0, 1, 1]], bool) | (not masked), 40_000
    probs = case.model.probs(case.theta, case.x, mask)[0]
    joint = np.outer(probs[:4], probs[4:]).ravel()
    actions = case.policy.act(case.obs.repeat(count, 0), mask=mask.repeat(count, 0))
    seen = np.bincount(actions @ [5, 1], minlength=20)
    assert not seen[joint == 0].any()
    assert stats.chisquare(seen[joint > 0], count * joint[joint > 0]).pvalue > 1e-5


@pytest.mark.parametrize("state_std", [False, True])
def test_gaussian_samples_are_independent_normals(state_std):
    case = Case(box(5), spaces.Box(-np.inf, np.inf, (3,)), 1, hidden=(), state_std=state_std)
    mean, std = case.model.moments(case.theta, case.x)
    z = (case.policy.act(case.obs.repeat(20_000, 0)) - mean) / std
    assert min(stats.kstest(column, "norm").pvalue for column in z.T) > 1e-5
    with_lag = np.hstack([z[1:], z[:-1], z[1:] ** 2])
    assert np.abs(np.corrcoef(with_lag.T) - np.eye(9)).max() < 5 / np.sqrt(len(z))


def test_draws_follow_the_seed_however_they_are_batched():
    def draws(seed, sizes):
        policy = pgcore.Policy(box(1), ACTIONS["many"], hidden=(), seed=seed)
        return np.concatenate([policy.act(np.zeros((size, 1))) for size in sizes]).tolist()

    assert draws(0, [100]) == draws(0, [1, 30, 69]) != draws(1, [100])


def test_a_mask_may_be_a_tuple_with_an_array_for_each_head():
    case = Case(box(5), ACTIONS["heads"], 6, True)
    heads = tuple(np.split(case.mask.astype(np.int8), [2, 7], axis=1))
    assert_close(
        case.policy.probs(case.obs, mask=heads), case.model.probs(case.theta, case.x, case.mask)
    )


@pytest.mark.parametrize("observations", ["vector", "multi", "tuple"])
@pytest.mark.parametrize(("hidden", "tolerance"), [((), 1e-6), ((16,), 0.02)])
def test_priors(observations, hidden, tolerance):
    space = OBSERVATIONS[observations]
    obs, probs, mean = draw(space, 9), [0.7, 0.2, 0.1], [0.5, 0.1, 12]
    policy = pgcore.Policy(space, ACTIONS["offset"], hidden=hidden, init_probs=probs)
    assert_close(policy.probs(obs), [probs] * 9, tolerance)
    policy = pgcore.Policy(space, ACTIONS["bounded"], hidden=hidden, init_mean=mean, init_std=0.3)
    assert_close(policy.act(obs, True), [mean] * 9, 2 * tolerance)
    entropy = stats.norm(scale=0.3 * np.array([1, 0.25, 10])).entropy().sum()
    assert_close(policy.entropy(obs), [entropy] * 9)
    policy = pgcore.Policy(space, ACTIONS["bounded"], hidden=hidden, init_std=0.3, state_std=True)
    assert_close(policy.entropy(obs), [entropy] * 9, 2 * tolerance)


def test_starting_weights_are_a_controllers_gains():
    action_space = spaces.Box(-np.inf, np.inf, (1,))
    policy = pgcore.Policy(box(2), action_space, hidden=(), init_weights=[-3, -0.5, 0.25])
    assert_close(policy.act([1, 2], True), [-3.75])


def test_parameters_are_copied_both_ways():
    policy = pgcore.Policy(box(2), ACTIONS["two"], hidden=())
    given = np.arange(6, dtype=np.float32)
    policy.parameters = given
    given[:] = 0
    policy.parameters.copy()[:] = 0
    assert policy.parameters.tolist() == [0, 1, 2, 3, 4, 5]


@settings(max_examples=80)
@given(*SPACES, WIDTHS, ACTIVATIONS, COUNTS, st.booleans())
def test_critics(observations, actions, hidden, activation, count, of_actions):
    spaces = OBSERVATIONS[observations], ACTIONS[actions]
    case = Case(*spaces, count, hidden=(), activation=activation)
    spec = dataclasses.replace(case.policy.spec, critics={"critic": hidden, "q_critic": hidden})
    policy = pgcore.Policy.of(spec, case.policy.context, seed=0)
    critic = Critic(policy, "q_critic" if of_actions else "critic", seed=0)
    theta = randomise(critic, case.rng)
    taken = case.actions if case.discrete else 2 * case.actions  # some are out of bounds
    taken = taken if of_actions else None
    model = reference.Value(case.policy, hidden, of_actions)
    assert_close(critic(case.obs, taken), model(theta, case.x, taken))


class TrustRegion:
    """A learner with an estimated batch whose advantages are known."""

    def __init__(self, env, **options):
        config = pgcore.TRPO(
            num_envs=7,
            num_steps=11,
            normalize_obs=False,
            normalize_advantages=False,
            scale_rewards=False,
            entropy_coef=0.1,
            **options,
        )
        self.rng = np.random.default_rng(0)
        self.advantages = self.rng.normal(size=77)
        trainer = pgcore.Trainer(env, config, advantage_fn=self.remember)
        self.policy = trainer.policy
        self.theta = randomise(trainer.policy, self.rng)
        self.model = reference.like_policy(trainer.policy)
        trainer.method.collect()
        trainer.method.estimate(learn=False)
        self.learner = trainer.method.learner

    def remember(self, batch, values):
        self.x = reference.features(self.policy.observation_space, batch.obs)
        self.actions = batch.actions
        self.mask = None if batch.masks is None else batch.masks.reshape(77, -1)
        return self.advantages.reshape(values.shape)

    def kl(self, other):
        return self.model.kl(self.theta, other, self.x, self.mask).mean()

    def whitened_change(self, direction):
        """The distribution's derivative, in coordinates where the Fisher metric is Euclidean."""
        step, ends = 1e-8, []
        for theta in (self.theta + step * direction, self.theta - step * direction):
            if isinstance(self.model, reference.Softmax):
                ends.append(2 * np.sqrt(self.model.probs(theta, self.x, self.mask)))
            else:
                mean, std = self.model.moments(theta, self.x)
                unit = self.model.moments(self.theta, self.x)[1]
                ends.append(np.hstack([mean / unit, np.sqrt(2) * np.log(std)]))
        return (ends[0] - ends[1]) / (2 * step)

    def surrogate(self, other):
        new, old = (
            self.model.log_prob(theta, self.x, self.actions, self.mask)
            for theta in (other, self.theta)
        )
        entropy = self.model.entropy(other, self.x, self.mask)
        return (np.exp(new - old) * self.advantages + 0.1 * entropy).mean()


@pytest.fixture(
    params=[
        ("Acrobot-v1", {"hidden": ()}),
        ("Acrobot-v1", {"hidden": (17, 3)}),
        ("CartPole-v1", {"hidden": (5, 9, 4), "activation": "relu"}),
        ("Pendulum-v1", {"hidden": ()}),
        ("Pendulum-v1", {"hidden": (33,)}),
        ("Pendulum-v1", {"hidden": (), "state_std": True}),
        ("Pendulum-v1", {"hidden": (9, 17), "state_std": True}),
        ("FrozenLake-v1", {"hidden": ()}),
        ("FrozenLake-v1", {"hidden": (7, 3)}),
        ("Taxi-v4", {"hidden": (3,)}),
        ("ContextualBandit-v0", {"hidden": (), "score_actions": True}),
        ("ContextualBandit-v0", {"hidden": (9, 3), "score_actions": True}),
    ],
    ids=str,
)
def region(request):
    env, options = request.param
    return TrustRegion(env, **options)


def test_fisher_product(region):
    vector = region.rng.normal(size=len(region.theta))
    product = region.learner.fisher_product(vector)
    along_vector = region.whitened_change(vector)
    for probe in [vector, *region.rng.normal(size=(8, len(vector)))]:
        assert_close(product @ probe, (along_vector * region.whitened_change(probe)).sum() / 77)


def test_the_learners_gradient_is_the_slope_of_the_surrogate(region):
    gradient = region.learner.gradient()
    for probe in region.rng.normal(size=(8, len(gradient))):
        rise = region.surrogate(region.theta + 1e-8 * probe)
        rise -= region.surrogate(region.theta - 1e-8 * probe)
        assert_close(gradient @ probe, rise / 2e-8)


def test_try_step_measures_a_candidate_and_leaves_the_policy(region):
    candidate = region.theta + 0.1 * region.rng.normal(size=len(region.theta))
    gain, kl = region.learner.try_step(candidate, entropy_coef=0.1)
    assert_close(gain, region.surrogate(candidate) - region.surrogate(region.theta), 5e-6)
    assert_close(kl, region.kl(candidate), 5e-6)
    np.testing.assert_array_equal(region.policy.parameters, region.theta)
