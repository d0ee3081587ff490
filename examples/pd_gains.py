"""Tunes the gains of a PD controller, starting from a guess.

A linear policy on (error, velocity) is a PD controller: its weights are -kp and -kd.
"""

import gymnasium
import numpy as np

import pgcore

DT = 0.2
EFFORT_COST = 0.1


class Carriage(gymnasium.Env):
    """A unit mass on a rail, to be brought to rest at zero with little force."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.error, self.velocity = self.np_random.uniform(-1, 1, 2).tolist()
        return np.array([self.error, self.velocity], np.float32), {}

    def step(self, action):
        force = float(action[0])
        cost = DT * (self.error**2 + EFFORT_COST * force**2)
        self.error += DT * self.velocity
        self.velocity += DT * force
        return np.array([self.error, self.velocity], np.float32), -cost, False, False, {}


def report(label, policy):
    kp, kd = -policy.layers()[0].weights[:, 0]
    cost = -pgcore.evaluate(policy, Carriage, deterministic=True, max_episode_steps=20).mean
    print(f"{label}: kp = {kp:.2f}, kd = {kd:.2f}, cost = {cost:.3f}")


def main():
    config = pgcore.TRPO(
        steps=60_000,
        hidden=(),
        init_weights=(-0.5, -0.5, 0.0),  # -kp, -kd and a constant force
        init_std=0.5,
        normalize_obs=False,  # so that the weights stay in the units of the gains
        max_episode_steps=20,
        num_steps=100,
        gamma=0.95,
        gae_lambda=0.8,
        cg_damping=0.01,
        critic_hidden=(32, 32),
        critic_epochs=5,
        lr=3e-3,
    )
    trainer = pgcore.Trainer(Carriage, config)
    report("guess", trainer.policy)
    trainer.train()
    report("tuned", trainer.policy)


if __name__ == "__main__":
    main()
