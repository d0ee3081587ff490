"""One-step problems whose best action is known."""

import gymnasium
import numpy as np
from gymnasium import spaces


class OneStep(gymnasium.Env):
    """Shows `draw(rng)`, and pays `pay(obs, action)`."""

    def __init__(self, observation_space, action_space, draw, pay):
        self.observation_space, self.action_space = observation_space, action_space
        self.draw, self.pay = draw, pay

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = self.draw(self.np_random)
        return self.obs, {}

    def step(self, action):
        return self.obs, float(self.pay(self.obs, action)), True, False, {}


def features(count):
    return spaces.Box(-np.inf, np.inf, (count,))


def aim(low, high, best):
    """Features of very different kinds, none of which matters: the best action is `best`."""
    return lambda: OneStep(
        features(3),
        spaces.Box(low, high, (1,)),
        lambda rng: np.float32([rng.normal(), 9.8, 1e-6 * rng.normal()]),
        lambda obs, action: -abs(action[0] - best),
    )


def keyed_mask():
    """The mask is a key of the observation, and higher actions pay more, legal or not."""
    return OneStep(
        spaces.Dict(observation=features(1), action_mask=spaces.MultiBinary(4)),
        spaces.Discrete(4),
        lambda rng: {
            "observation": rng.normal(size=1).astype(np.float32),
            "action_mask": rng.permutation(np.int8([1, 1, 0, 0])),
        },
        lambda obs, action: action,
    )
