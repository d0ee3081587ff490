"""A MuJoCo task whose answers are known: a mass on a rail, which goes wrong as params[0] says."""

import numpy as np
from gymnasium import spaces

from pgcore.compiled import mujoco_env

XML = """
<mujoco>
  <option timestep="0.01" gravity="0 0 0"/>
  <statistic extent="3"/>
  <worldbody>
    <light pos="0 0 3"/>
    <body name="puck">
      <joint name="rail" type="slide" axis="1 0 0"/>
      <geom name="puck" size="0.2" mass="2" rgba="1 0 0 1"/>
    </body>
  </worldbody>
  <actuator><motor name="push" joint="rail" ctrlrange="-3 3"/></actuator>
  <sensor><framepos name="where" objtype="body" objname="puck"/></sensor>
</mujoco>
"""
PLAIN, PUSHED, NOT_A_NUMBER, RUNS_AWAY, FAST, BAD_START, RAISES, BAD_MODEL, BAD_MASS = range(9)


def observe(sim, obs):
    obs[2] = sim.model.body_subtreemass[sim.model.body("puck").id]  # before any result is read
    obs[0] = sim.sensor("where").data[0]
    obs[1] = sim.joint("rail").qvel[0]
    obs[3] = sim.time + sim.ncon
    obs[4] = sim.subtree_linvel[1, 0]


def reset(sim, obs, params, rng):
    sim.model.body("puck").mass[0] *= rng.uniform(1, 2)
    sim.model.opt.timestep = params[1]
    sim.qpos[0] = np.inf if params[0] == BAD_START else rng.uniform(-1, 1)
    if params[0] == RUNS_AWAY:
        sim.model.jnt_stiffness[0] = 1e6
    if params[0] == BAD_MODEL:
        sim.model.body_ipos[1, 1] = 0.5
    if params[0] == BAD_MASS:
        sim.model.body_mass[1] = -1
    observe(sim, obs)


def step(sim, action, obs, params, rng):
    sim.state[0] += 1
    sim.actuator("push").ctrl = action[0]
    if params[0] == PUSHED:
        sim.data.body("puck").xfrc_applied = (10, 0, 0, 0, 0, 0)
    if params[0] == NOT_A_NUMBER and sim.state[0] == 3:
        sim.qvel[0] = np.nan
    if params[0] == FAST:
        sim.qvel[0] = 2000
    if params[0] == RAISES:
        sim.qpos[sim.model.nq] = 0
    sim.step(2)
    sim.forward()
    observe(sim, obs)
    return 1.0, False


def make(path, **settings):
    usual = {
        "observation_space": spaces.Box(-np.inf, np.inf, (5,)),
        "state_size": 1,
        "params": [PLAIN, 0.01],
        "max_episode_steps": 7,
        "info": {"steps": lambda sim, params: sim.state[0]},
    }
    return mujoco_env(
        path, settings.pop("reset", reset), settings.pop("step", step), **usual | settings
    )
