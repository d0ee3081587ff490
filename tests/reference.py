"""Networks, distributions, returns and optimisers in plain float64 NumPy.

Nothing here calls pgcore. Discrete observations are one-hot, and samples are rows.
"""

import itertools

import numpy as np
from gymnasium import spaces


def assert_close(actual, expected, tolerance=2e-5):
    """Equal to within `tolerance` of the largest expected value, or of 1 if that is larger."""
    expected = np.asarray(expected, float)
    assert np.shape(actual) == expected.shape
    scale = max(1.0, np.abs(expected).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)


def finite_differences(function, point, step=1e-6):
    moves = step * np.eye(len(point))
    return np.array([(function(point + h) - function(point - h)) / (2 * step) for h in moves])


def choices(space):
    """The size and first value of each discrete part of a space."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)], np.array([space.start])
    if isinstance(space, spaces.MultiDiscrete):
        return space.nvec.ravel().tolist(), space.start.ravel()
    return [2] * int(np.prod(space.shape)), 0


def one_hot(space, values):
    sizes, start = choices(space)
    indices = np.reshape(values, (-1, len(sizes))).astype(int) - start
    return np.hstack([np.eye(size)[column] for size, column in zip(sizes, indices.T, strict=True)])


def leaves(space, obs):
    if isinstance(space, spaces.Dict):
        return [leaf for key in space for leaf in leaves(space[key], obs[key])]
    if isinstance(space, spaces.Tuple):
        return [leaf for pair in zip(space, obs, strict=True) for leaf in leaves(*pair)]
    return [(space, obs)]


def features(space, obs):
    """The one-hot columns, then the dense ones."""
    tables, dense = [], []
    for leaf, values in leaves(space, obs):
        if isinstance(leaf, spaces.Discrete | spaces.MultiDiscrete):
            tables.append(one_hot(leaf, values))
        else:
            dense.append(np.reshape(values, (-1, int(np.prod(leaf.shape)))).astype(float))
    return np.hstack(tables + dense)


def all_discrete(space):
    kinds = spaces.Discrete | spaces.MultiDiscrete
    return all(isinstance(leaf, kinds) for leaf, _ in leaves(space, space.sample()))


class Mlp:
    def __init__(self, widths, activation, first_bias=True, last_bias=True):
        self.shapes = list(itertools.pairwise(widths))
        self.biased = [True] * len(self.shapes)
        self.biased[0] &= first_bias
        self.biased[-1] &= last_bias
        self.tanh = activation == "tanh"
        self.size = sum((i + b) * o for (i, o), b in zip(self.shapes, self.biased, strict=True))

    def _trace(self, theta, x):
        """Each layer's input and matrix, whose last row is the bias, and the outputs."""
        trace = []
        for (inputs, outputs), biased in zip(self.shapes, self.biased, strict=True):
            if trace:
                x = np.tanh(x) if self.tanh else np.maximum(x, 0)
            if biased:
                x = np.hstack([x, np.ones((len(x), 1))])
            size = (inputs + biased) * outputs
            matrix, theta = theta[:size].reshape(-1, outputs), theta[size:]
            trace.append((x, matrix))
            x = x @ matrix
        return trace, x

    def __call__(self, theta, x):
        return self._trace(theta, x)[1]

    def backward(self, theta, x, deltas):
        parts = []
        for (inputs, _), (seen, matrix) in zip(
            self.shapes[::-1], self._trace(theta, x)[0][::-1], strict=True
        ):
            parts.insert(0, (seen.T @ deltas).ravel())
            slope = 1 - seen**2 if self.tanh else seen > 0
            deltas = (deltas @ matrix.T * slope)[:, :inputs]
        return np.concatenate(parts)


def _network(observation_space, extra_inputs, hidden, outputs, activation):
    inputs = features(observation_space, observation_space.sample()).shape[1] + extra_inputs
    first_bias = extra_inputs > 0 or not all_discrete(observation_space)
    return Mlp([inputs, *hidden, outputs], activation, first_bias)


def action_units(space):
    """The centre and half range that map finite bounds to [-1, 1]. Others start 1 inside."""
    bounded = (np.isfinite(space.low) & np.isfinite(space.high)).ravel()
    low = np.where(bounded, space.low.ravel().astype(float), -1)
    high = np.where(bounded, space.high.ravel().astype(float), 1)
    inside = np.clip(0, space.low.ravel() + 1, space.high.ravel() - 1)
    return np.where(bounded, (low + high) / 2, inside), (high - low) / 2


class Softmax:
    def __init__(self, observation_space, action_space, hidden, activation, score_actions=False):
        self.space = action_space
        self.sizes = choices(action_space)[0]
        self.logits = sum(self.sizes)
        if score_actions:
            self.net = Mlp([observation_space.shape[1], *hidden, 1], activation, last_bias=False)
        else:
            self.net = _network(observation_space, 0, hidden, self.logits, activation)
        self.size = self.net.size

    def _inputs(self, x):
        return x.reshape(-1, self.net.shapes[0][0])

    def _head_sums(self, values):
        sums = np.add.reduceat(values, np.cumsum([0, *self.sizes[:-1]]), axis=1)
        return np.repeat(sums, self.sizes, axis=1)

    def _probs_and_logs(self, theta, x, mask):
        logits = self.net(theta, self._inputs(x)).reshape(len(x), self.logits)
        legal = True if mask is None else mask
        weights = np.exp(logits) * legal
        totals = self._head_sums(weights)
        return weights / totals, (logits - np.log(totals)) * legal

    def probs(self, theta, x, mask=None):
        return self._probs_and_logs(theta, x, mask)[0]

    def log_prob(self, theta, x, actions, mask=None):
        return (self._probs_and_logs(theta, x, mask)[1] * one_hot(self.space, actions)).sum(axis=1)

    def entropy(self, theta, x, mask=None):
        probs, logs = self._probs_and_logs(theta, x, mask)
        return -(probs * logs).sum(axis=1)

    def kl(self, theta, other, x, mask=None):
        probs, logs = self._probs_and_logs(theta, x, mask)
        return (probs * (logs - self._probs_and_logs(other, x, mask)[1])).sum(axis=1)

    def mode(self, theta, x, mask=None):
        heads = np.split(self.probs(theta, x, mask), np.cumsum(self.sizes[:-1]), axis=1)
        best = np.stack([head.argmax(axis=1) for head in heads], axis=1) + choices(self.space)[1]
        return best.reshape(len(x), *self.space.shape)

    def gradient(self, theta, x, actions, weights, entropy_coef=0.0, mask=None):
        """Of the sum of weights * log_prob + entropy_coef * entropy."""
        probs, logs = self._probs_and_logs(theta, x, mask)
        deltas = weights[:, None] * (one_hot(self.space, actions) - probs)
        deltas -= entropy_coef * probs * (logs - self._head_sums(probs * logs))
        return self.net.backward(theta, self._inputs(x), deltas.reshape(-1, self.net.shapes[-1][1]))


def with_head(net, theta, head):
    """The weights of `net`, with another last layer."""
    inputs, outputs = net.shapes[-1]
    return np.concatenate([theta[: net.size - (inputs + net.biased[-1]) * outputs], head])


class Gaussian:
    """The same methods as Softmax, so each takes a mask, which is always None."""

    def __init__(self, observation_space, action_space, hidden, activation, state_std=False):
        self.space = action_space
        self.state_std = state_std
        self.centre, self.half_range = action_units(action_space)
        self.net = _network(observation_space, 0, hidden, len(self.centre), activation)
        self.trunk = len(with_head(self.net, np.zeros(self.net.size), []))
        self.size = self.net.size + (self.net.size - self.trunk if state_std else len(self.centre))

    def moments(self, theta, x):
        mean = self.centre + self.half_range * self.net(theta, x)
        log_std = theta[self.net.size :]
        if self.state_std:
            log_std = self.net(with_head(self.net, theta, log_std), x)
        return mean, np.broadcast_to(self.half_range * np.exp(log_std), mean.shape)

    def log_prob(self, theta, x, actions, mask=None):
        mean, std = self.moments(theta, x)
        z = (np.reshape(actions, mean.shape) - mean) / std
        return (-(z**2) / 2 - np.log(std * np.sqrt(2 * np.pi))).sum(axis=1)

    def entropy(self, theta, x, mask=None):
        return np.log(self.moments(theta, x)[1] * np.sqrt(2 * np.pi * np.e)).sum(axis=1)

    def kl(self, theta, other, x, mask=None):
        (mean, std), (mean2, std2) = self.moments(theta, x), self.moments(other, x)
        terms = np.log(std2 / std) + (std**2 + (mean - mean2) ** 2) / (2 * std2**2) - 0.5
        return terms.sum(axis=1)

    def mode(self, theta, x, mask=None):
        mean = self.moments(theta, x)[0].reshape(len(x), *self.space.shape)
        return mean.clip(self.space.low, self.space.high)

    def gradient(self, theta, x, actions, weights, entropy_coef=0.0, mask=None):
        mean, std = self.moments(theta, x)
        z = (np.reshape(actions, mean.shape) - mean) / std
        network = self.net.backward(theta, x, weights[:, None] * z / std * self.half_range)
        by_log_std = weights[:, None] * (z**2 - 1) + entropy_coef
        if not self.state_std:
            return np.concatenate([network, by_log_std.sum(axis=0)])
        other = self.net.backward(with_head(self.net, theta, theta[self.net.size :]), x, by_log_std)
        network[: self.trunk] += other[: self.trunk]
        return np.concatenate([network, other[self.trunk :]])


def like_policy(policy):
    """The reference with the same spaces and sizes as a pgcore policy."""
    shape = policy.observation_space, policy.action_space, policy.hidden, policy.activation
    if isinstance(policy.action_space, spaces.Box):
        return Gaussian(*shape, policy.state_std)
    return Softmax(*shape, policy.score_actions)


class Value:
    """v(s), or q(s, a): continuous actions are inputs, and discrete ones pick outputs."""

    def __init__(self, policy, hidden, of_actions=False):
        self.space = policy.action_space
        self.takes = of_actions and isinstance(self.space, spaces.Box)
        self.picks = of_actions and not self.takes
        extra_inputs = int(np.prod(self.space.shape)) if self.takes else 0
        outputs = sum(choices(self.space)[0]) if self.picks else 1
        self.net = _network(
            policy.observation_space, extra_inputs, hidden, outputs, policy.activation
        )

    def _inputs_and_picks(self, x, actions):
        if self.takes:
            centre, half_range = action_units(self.space)
            applied = np.clip(actions, self.space.low, self.space.high).reshape(len(x), -1)
            x = np.hstack([x, (applied - centre) / half_range])
        return x, one_hot(self.space, actions) if self.picks else 1

    def __call__(self, theta, x, actions=None):
        x, picks = self._inputs_and_picks(x, actions)
        return (self.net(theta, x) * picks).sum(axis=1)

    def gradient(self, theta, x, actions, weights):
        x, picks = self._inputs_and_picks(x, actions)
        return self.net.backward(theta, x, weights[:, None] * picks)


def n_step_returns(rewards, next_values, terminated, truncated, gamma, n):
    """Summed forwards from each step, straight from the definition."""
    returns = np.zeros(rewards.shape)
    for t, env in np.ndindex(rewards.shape):
        for k in range(t, min(t + n, len(rewards))):
            returns[t, env] += gamma ** (k - t) * float(rewards[k, env])
            if terminated[k, env] or truncated[k, env]:
                break
        if not terminated[k, env]:
            returns[t, env] += gamma ** (k + 1 - t) * float(next_values[k, env])
    return returns


def gae(rewards, values, next_values, terminated, truncated, gamma, lam):
    """The discounted sum of TD errors."""
    advantages = rewards + gamma * np.where(terminated, 0, next_values.astype(float)) - values
    goes_on = ~(terminated | truncated)
    for t in reversed(range(len(rewards) - 1)):
        advantages[t] += gamma * lam * goes_on[t] * advantages[t + 1]
    return advantages


class Optimizer:
    """Gradient ascent: Adam as in Kingma and Ba (2015), or plain steps."""

    def __init__(self, theta, config):
        self.theta = theta.astype(float)
        self.config = config
        self.mean = self.square = self.steps = 0

    def step(self, gradient, lr):
        norm = np.linalg.norm(gradient)
        if 0 < self.config.max_grad_norm < norm:
            gradient = gradient * self.config.max_grad_norm / norm
        if self.config.optimizer == "adam":
            self.steps += 1
            self.mean = 0.9 * self.mean + 0.1 * gradient
            self.square = 0.999 * self.square + 0.001 * gradient**2
            root = np.sqrt(self.square / (1 - 0.999**self.steps))
            gradient = self.mean / (1 - 0.9**self.steps) / (root + self.config.adam_epsilon)
        self.theta = self.theta + lr * gradient
