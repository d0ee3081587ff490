"""A Numba environment with a Dict observation, named numbers and a picture."""

import numpy as np
from gymnasium import spaces

from pgcore.compiled import numba_env

OBSERVATIONS = spaces.Dict(
    {
        "action_mask": spaces.MultiBinary(3),
        "cell": spaces.Discrete(9, start=-4),
        "more": spaces.Tuple([spaces.Box(-9, 9, (2, 2)), spaces.Box(-9, 9, ())]),
    }
)


def show(state, obs, params):
    obs["cell"] = state[0]
    obs["more"][0][1, :] = state[: int(params[0])]
    obs["more"][1] += 1
    obs["action_mask"] = 1
    obs["action_mask"][1] = 0


def reset(state, obs, params, rng):
    state[0] = rng.integers(-1, 2)
    show(state, obs, params)


def step(state, action, obs, params, rng):
    state[0] += action - 1
    state[1] += 1
    show(state, obs, params)
    return -1.0, abs(state[0]) == 3


def moves(state, params):
    return state[1] / params[1]


def render(state):
    frame = np.zeros((8, 9, 3), np.uint8)
    frame[:, int(state[0]) + 4] = 255
    return frame


def make(limit=6):
    return numba_env(
        reset,
        step,
        state_size=2,
        observation_space=OBSERVATIONS,
        action_space=spaces.Discrete(3),
        params=[2, 1],
        max_episode_steps=limit,
        info={"is_success": lambda state, params: state[0] == 3, "moves": moves},
        render=lambda state: render(state),
    )
