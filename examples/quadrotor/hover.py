"""Trains a quadrotor to fly to a point and stay there, and writes the policy as hover.h.

Its mass and its motors' lag differ in each episode, and its sensors are noisy. Only the critic is
told the truth.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

import pgcore

MODEL = Path(__file__).with_name("quadrotor.xml")
FRAME_SKIP = 4  # control at 50 Hz
# Deviations of the position (m), velocity (m/s), attitude matrix and gyroscope (rad/s).
NOISE = np.repeat([0.005, 0.03, 0.01, 0.05], [3, 3, 9, 3])
OBSERVATIONS = spaces.Dict(
    sensors=spaces.Box(-np.inf, np.inf, (18,)),
    throttles=spaces.Box(0, 1, (4,)),  # those last commanded
    true_state=spaces.Box(-np.inf, np.inf, (24,)),
)
CONFIG = pgcore.PPO(
    critic_only=("true_state",),
    steps=3_000_000,
    num_envs=64,
    num_steps=128,
    minibatch_size=512,
    epochs=4,
    lr=1e-3,
    lr_schedule="linear",
    init_mean=(0.44,) * 4,  # about what hovering takes
    init_std=0.3,
)


def observe(sim: Any, obs: Any, rng: Any) -> None:
    truth = obs["true_state"]
    for i in range(3):
        truth[i] = sim.qpos[i] - sim.model.site("target").pos[i]
        truth[3 + i] = sim.qvel[i]
        truth[15 + i] = sim.qvel[3 + i]
    for i in range(9):
        truth[6 + i] = sim.body("drone").xmat[i]
    for i in range(18):
        obs["sensors"][i] = truth[i] + NOISE[i] * rng.normal()
    for i in range(4):
        obs["throttles"][i] = sim.ctrl[i]
        truth[18 + i] = sim.act[i]
    truth[22] = sim.model.body("drone").mass[0]
    truth[23] = sim.model.actuator_dynprm[0, 0]


def reset(sim: Any, obs: Any, params: Any, rng: Any) -> None:
    drone, heavier, lag = sim.model.body("drone"), rng.uniform(0.85, 1.15), rng.uniform(0.02, 0.06)
    drone.mass[0] *= heavier
    for i in range(3):
        drone.inertia[i] *= heavier
        sim.qpos[i] += rng.uniform(-0.5, 0.5)
        sim.qpos[4 + i] = rng.uniform(-0.2, 0.2)  # MuJoCo normalises the quaternion
        sim.qvel[i] = rng.uniform(-0.5, 0.5)
        sim.qvel[3 + i] = rng.uniform(-1, 1)
    for i in range(4):
        sim.model.actuator_dynprm[i, 0] = lag
        sim.ctrl[i] = sim.act[i] = 0.44
    observe(sim, obs, rng)


def distance(sim: Any, params: Any) -> float:
    x, y, z = sim.model.site("target").pos
    return math.sqrt((sim.qpos[0] - x) ** 2 + (sim.qpos[1] - y) ** 2 + (sim.qpos[2] - z) ** 2)


def step(sim: Any, action: Any, obs: Any, params: Any, rng: Any) -> tuple[float, bool]:
    for i in range(4):
        sim.ctrl[i] = action[i]
    sim.step(FRAME_SKIP)
    sim.forward()  # so that the attitude is the present one
    observe(sim, obs, rng)
    away = distance(sim, params)
    spin = math.sqrt(sim.qvel[3] ** 2 + sim.qvel[4] ** 2 + sim.qvel[5] ** 2)
    heading = sim.body("drone").xmat[0]
    reward = 1 - away / 1.5 + math.exp(-away / 0.1) + 0.2 * heading - 0.02 * spin
    return reward, away > 1.5 or sim.body("drone").xmat[8] < 0


def make() -> pgcore.compiled.CompiledEnv:
    return pgcore.compiled.mujoco_env(
        MODEL,
        reset,
        step,
        observation_space=OBSERVATIONS,
        max_episode_steps=250,
        info={"distance": distance, "is_success": lambda sim, params: distance(sim, params) < 0.1},
    )


if __name__ == "__main__":
    env = make()
    trainer = pgcore.train(env, config=CONFIG, callbacks=[pgcore.callbacks.Progress()])
    print(pgcore.evaluate(trainer.policy, env, 1000, deterministic=True).metrics)
    trainer.policy.export("hover.h")
