"""A linear-quadratic regulator, whose learned gain is compared with the Riccati solution.

A force pushes a mass towards the origin. The variant draws the mass anew for each episode and
hides it from the policy, which must find one gain for all masses.
"""

import numpy as np
from gymnasium import spaces

import pgcore

DT = 0.2
FORCE_COST = 0.5
GAMMA = 0.95


def reset(state, obs, params, rng):
    lightest, heaviest = params
    obs[0] = state[0] = rng.normal()
    obs[1] = state[1] = rng.normal()
    state[2] = rng.uniform(lightest, heaviest)


def step(state, action, obs, params, rng):
    position, speed, mass = state
    force = action[0]
    obs[0] = state[0] = position + DT * speed
    obs[1] = state[1] = speed + DT * force / mass
    return -(position**2 + speed**2 + FORCE_COST * force**2), False


def make():
    return pgcore.compiled.numba_env(
        reset,
        step,
        state_size=3,
        observation_space=spaces.Box(-np.inf, np.inf, (2,)),
        action_space=spaces.Box(-np.inf, np.inf, (1,)),
        params=[1.0, 1.0],
        max_episode_steps=40,
        name="LQR",
    )


def learned_gain(env):
    """K in force = -K @ (position, speed), from a linear policy."""
    trainer = pgcore.train(
        env,
        steps=3_000_000,
        hidden=(),
        critic_hidden=(32, 32),
        gamma=GAMMA,
        gae_lambda=0.95,
        num_envs=64,
        num_steps=40,
        minibatch_size=512,
        epochs=2,
        lr=0.02,
        critic_lr=0.003,
        # The best policy has no noise, but without some the gain would stop learning.
        entropy_coef=0.3,
        lr_schedule="linear",
        normalize_obs=False,
    )
    at_rest, *forces = trainer.policy.act([[0, 0], [1, 0], [0, 1]], deterministic=True)[:, 0]
    return at_rest - np.array(forces)


def riccati_gain(mass):
    """The best K for a known mass, by iterating the discounted Riccati equation."""
    a, b = np.array([[1, DT], [0, 1]]), np.array([0, DT / mass])
    cost = np.eye(2)
    for _ in range(500):
        gain = GAMMA * b @ cost @ a / (FORCE_COST + GAMMA * b @ cost @ b)
        cost = np.eye(2) + GAMMA * a.T @ cost @ (a - np.outer(b, gain))
    return gain


if __name__ == "__main__":
    np.set_printoptions(precision=3)
    env = make()
    print("mass 1: learned", learned_gain(env), "Riccati", riccati_gain(1.0))
    env.params = [0.5, 3.0]
    print("mass from 0.5 to 3: learned", learned_gain(env))
    print("Riccati for mass 0.5", riccati_gain(0.5), "and for mass 3", riccati_gain(3.0))
