"""CartPole as an ordinary Gymnasium environment."""

import math

import gymnasium
import numpy as np

import pgcore


class CartPole(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, gravity=9.8, force=10.0):
        self.gravity, self.force = gravity, force

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-0.05, 0.05, 4).tolist()
        return np.array(self.state, np.float32), {}

    def step(self, action):
        x, speed, angle, spin = self.state
        sin, cos = math.sin(angle), math.cos(angle)
        push = ((self.force if action == 1 else -self.force) + 0.05 * spin * spin * sin) / 1.1
        spin_rate = (self.gravity * sin - cos * push) / (2 / 3 - 0.05 / 1.1 * cos * cos)
        x, angle = x + 0.02 * speed, angle + 0.02 * spin
        speed += 0.02 * (push - 0.05 / 1.1 * spin_rate * cos)
        self.state = [x, speed, angle, spin + 0.02 * spin_rate]
        fell = abs(x) > 2.4 or abs(angle) > math.radians(12)
        return np.array(self.state, np.float32), 1.0, fell, False, {}


def make():
    return gymnasium.wrappers.TimeLimit(CartPole(), 500)


if __name__ == "__main__":
    trainer = pgcore.train(make, steps=30_000)
    print(pgcore.evaluate(trainer.policy, make, episodes=20, deterministic=True))
