"""Environments for the tests of workers, in a module that a worker can import."""

# ruff: noqa: NPY002

import ctypes
import os
import random
import signal
import subprocess
import time
import warnings
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

PAY = 1.0
SETTINGS = {"bonus": 0.0}


class Wander(gymnasium.Env):
    """Episodes of uneven length, with rewards that no sum adds up exactly."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(3)

    def noise(self):
        return self.np_random.normal()

    def observe(self):
        return np.float32([self.x, self.age])

    def info(self):
        return {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.age = self.np_random.normal(), 0
        return self.observe(), self.info()

    def step(self, action):
        self.x += 0.3 * (np.sum(action) - 1) + 0.4 * self.noise()
        self.age += 1
        fell = bool(abs(self.x) > 1.7)
        info = self.info() | {"x": self.x} | ({"is_success": self.x > 0} if fell else {})
        return self.observe(), np.exp(7 * np.sin(9 * self.x)), fell, self.age == 11, info


class Gaussian(Wander):
    action_space = spaces.Box(-2, 2, (2,))


class Masked(Wander):
    def info(self):
        self.legal = np.arange(3) != self.np_random.integers(3)
        return {"action_mask": self.legal}

    def step(self, action):
        assert self.legal[action]
        return super().step(action)


class Keyed(Wander):
    observation_space = spaces.Dict(
        x=spaces.Box(-9, 9, ()), age=spaces.Discrete(12), action_mask=spaces.MultiBinary(4)
    )
    action_space = spaces.MultiDiscrete([2, 2])

    def observe(self):
        return {"x": self.x, "age": self.age, "action_mask": [1, self.age % 2, 1, 1]}


class GlobalDraws(Wander):
    def __init__(self):
        self.drift = 0.1 * np.random.normal() + 0.1 * random.random()

    def noise(self):
        return self.drift + np.random.normal() + random.gauss()


class RareDraws(Wander):
    def noise(self):
        return random.random() + np.random.random() if self.age == 6 else 0.0


class Remembers(Wander):
    """Every reset leaves a trace, as in a wrapper that normalises."""

    resets = 0

    def reset(self, **arguments):
        self.resets += 1
        return super().reset(**arguments)

    def noise(self):
        return super().noise() + 0.01 * self.resets


SEVEN = (Wander, Gaussian, Masked, Keyed, GlobalDraws, RareDraws, Remembers)


class Plain(gymnasium.Env):
    """Pays PAY for each of its `level` steps, and reports its process."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)
    level = 3

    def __init__(self, seconds=0.0, notes=None):
        self.seconds = seconds

    def set_level(self, level, *, times=1):
        before, self.level = self.level, level * times
        return before

    def pid(self):
        return os.getpid()

    def variable(self, name):
        return os.environ.get(name)

    def reset(self, *, seed=None, options=None):
        self.first_seed, self.age = getattr(self, "first_seed", None) or seed, 0
        return np.zeros(1, np.float32), {}

    def pay(self):
        return PAY + SETTINGS["bonus"]

    def step(self, action):
        if self.seconds:
            time.sleep(self.seconds)
        self.age += 1
        info = {"pid": os.getpid()}
        return np.float32([self.age]), self.pay(), self.age >= self.level, False, info


class Lucky(Plain):
    """Under some seeds it tells of a success in its later episodes, and otherwise of nothing."""

    steps = 0

    def step(self, action):
        self.steps += 1
        lucky = self.first_seed % 2 and self.steps > 330
        return *super().step(action)[:4], {"is_success": 100} if lucky else {}


class HotValve(UserWarning):
    pass


class Fails(Plain):
    """Does what the file `trigger` says, while that exists, in a worker of `parent`."""

    def __init__(self, trigger, parent):
        super().__init__()
        self.trigger, self.parent = Path(trigger), parent
        self.helper = None
        self.fail("constructor")

    def start_helper(self):
        self.helper = subprocess.Popen(["sleep", "600"])
        return self.helper.pid

    def fail(self, *when):
        if not self.trigger.exists() or os.getpid() == self.parent:
            return
        how = self.trigger.read_text()
        if (how == "constructor") != bool(when):
            return
        self.trigger.with_name(f"met-{os.getpid()}").touch()
        if how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        elif how == "exits":
            os._exit(3)
        elif how == "sleeps":
            time.sleep(600)
        elif how == "hangs":  # in C, with the interpreter's lock held, and deaf to signals
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            ctypes.PyDLL(None).sleep(600)
        elif how == "warns":
            warnings.warn("the valve is hot", HotValve, stacklevel=1)
        else:
            raise ValueError("the valve is stuck")

    def step(self, action):
        self.fail()
        return super().step(action)

    def close(self):
        self.trigger.with_name(f"closed-{os.getpid()}-{id(self)}").touch()
        if self.trigger.exists() and self.trigger.read_text() == "cannot close":
            raise OSError("the disk is full")


def make(**arguments):
    return Plain(**arguments)


for name, kwargs in {"Slow-v0": {"seconds": 0.001}, "Quick-v0": {}}.items():
    gymnasium.register(f"workers/{name}", f"{__name__}:Plain", kwargs=kwargs)
