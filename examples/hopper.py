"""Gymnasium's Hopper-v5, written as a user would write a task for a model of their own."""

from importlib.resources import files
from typing import Any

import numpy as np
from gymnasium import spaces

import pgcore


def observe(sim: Any, obs: Any) -> None:
    for i in range(5):
        obs[i] = sim.qpos[i + 1]
    for i in range(6):
        obs[5 + i] = min(max(sim.qvel[i], -10), 10)


def reset(sim: Any, obs: Any, params: Any, rng: Any) -> None:
    for i in range(6):
        sim.qpos[i] += rng.uniform(-5e-3, 5e-3)
    for i in range(6):
        sim.qvel[i] += rng.uniform(-5e-3, 5e-3)
    observe(sim, obs)


def step(sim: Any, action: Any, obs: Any, params: Any, rng: Any) -> tuple[float, bool]:
    effort = 0.0
    for i in range(3):
        sim.ctrl[i] = action[i]
        effort += sim.ctrl[i] ** 2
    before = sim.joint("rootx").qpos[0]
    sim.step(4)
    speed = (sim.joint("rootx").qpos[0] - before) / (4 * sim.model.opt.timestep)
    healthy = sim.qpos[1] > 0.7 and abs(sim.qpos[2]) < 0.2
    for i in range(6):
        healthy &= abs(sim.qvel[i]) < 100
    observe(sim, obs)
    return speed + healthy - 1e-3 * effort, not healthy


def make() -> pgcore.compiled.CompiledEnv:
    return pgcore.compiled.mujoco_env(
        str(files("gymnasium") / "envs/mujoco/assets/hopper.xml"),
        reset,
        step,
        observation_space=spaces.Box(-np.inf, np.inf, (11,)),
        max_episode_steps=1000,
    )


if __name__ == "__main__":
    trainer = pgcore.train(make, steps=200_000)
    print(pgcore.evaluate(trainer.policy, "Hopper-v5"))
