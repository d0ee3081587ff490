"""CartPole as two plain functions, which pgcore compiles with Numba."""

import math

import numpy as np
from gymnasium import spaces

import pgcore


def reset(state, obs, params, rng):
    for i in range(4):
        obs[i] = state[i] = rng.uniform(-0.05, 0.05)


def step(state, action, obs, params, rng):
    gravity, force = params
    _, speed, angle, spin = state
    sin, cos = math.sin(angle), math.cos(angle)
    push = ((force if action == 1 else -force) + 0.05 * spin * spin * sin) / 1.1
    spin_rate = (gravity * sin - cos * push) / (2 / 3 - 0.05 / 1.1 * cos * cos)
    state[0] += 0.02 * speed
    state[1] += 0.02 * (push - 0.05 / 1.1 * spin_rate * cos)
    state[2] += 0.02 * spin
    state[3] += 0.02 * spin_rate
    for i in range(4):
        obs[i] = state[i]
    return 1.0, abs(state[0]) > 2.4 or abs(state[2]) > math.radians(12)


def make():
    return pgcore.compiled.numba_env(
        reset,
        step,
        state_size=4,
        observation_space=spaces.Box(-np.inf, np.inf, (4,)),
        action_space=spaces.Discrete(2),
        params=[9.8, 10.0],
        max_episode_steps=500,
    )


if __name__ == "__main__":
    env = make()
    trainer = pgcore.train(env, steps=30_000)
    print(pgcore.evaluate(trainer.policy, env, episodes=20, deterministic=True))
