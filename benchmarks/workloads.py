"""What the benchmarks run, as data that pgcore's side and the peers' side both read."""

from dataclasses import dataclass
from typing import Literal

EVALUATION_EPISODES = 100
CONTROL_HIDDEN = (64, 64)  # both sides' actor and critic on the control tasks


@dataclass(frozen=True, kw_only=True)
class Workload:
    """One throughput measurement: float32, Adam, and separate actor and critic networks.

    PPO clips at 0.2, normalises advantages and has no entropy bonus. REINFORCE weights by
    reward-to-go within the window, with no baseline. Neither scales observations or rewards.
    """

    name: str
    algo: Literal["ppo", "reinforce"] | None  # None steps the environments and learns nothing
    env_id: str
    num_envs: int
    num_steps: int
    minibatch_size: int | None = None  # None is the whole batch
    epochs: int = 1
    hidden: tuple[int, ...] = ()
    activation: Literal["tanh", "relu"] = "tanh"
    lr: float = 1e-3
    gamma: float = 0.99
    gae_lambda: float = 0.95
    steps: int  # whole iterations; a few seconds for the fastest peer
    target_ratio: float | None  # pgcore's steps a second over the fastest peer's
    one_core_target_ratio: float | None = None  # the same, with both on one core
    peers: tuple[str, ...]  # the fastest first

    @property
    def batch_size(self) -> int:
        """Environment steps in one iteration."""
        return self.num_envs * self.num_steps

    def iterations(self, steps: int | None = None) -> int:
        """Iterations that cover `steps`, or the workload's own budget."""
        return -(-(steps or self.steps) // self.batch_size)


@dataclass(frozen=True)
class ControlTask:
    """An environment and the mean return that counts as a good policy on it."""

    env_id: str
    target_return: float
    max_gain: float  # the most that one episode's positive rewards can add up to


_WORKLOADS = (
    Workload(
        name="ppo-pendulum",
        algo="ppo",
        env_id="Pendulum-v1",
        num_envs=4,
        num_steps=1024,
        minibatch_size=256,
        epochs=2,
        hidden=(64, 64),
        activation="relu",
        gamma=0.9,
        steps=1_024_000,
        target_ratio=3.3,
        one_core_target_ratio=1.7,
        peers=("rltools", "rejax", "sb3"),
    ),
    Workload(
        name="ppo-small",
        algo="ppo",
        env_id="CartPole-v1",
        num_envs=4,
        num_steps=128,
        minibatch_size=128,
        epochs=4,
        hidden=(64, 64),
        lr=2.5e-4,
        steps=512_000,
        target_ratio=4.0,
        peers=("rejax", "sb3"),
    ),
    Workload(
        name="ppo-wide",
        algo="ppo",
        env_id="CartPole-v1",
        num_envs=1024,
        num_steps=32,
        minibatch_size=4096,
        epochs=4,
        hidden=(64, 64),
        steps=655_360,
        target_ratio=1.9,
        peers=("jax", "rejax", "sb3"),
    ),
    Workload(
        name="reinforce-mlp",
        algo="reinforce",
        env_id="CartPole-v1",
        num_envs=1024,
        num_steps=128,
        hidden=(64, 64),
        lr=5e-3,
        steps=3_145_728,
        target_ratio=2.2,
        peers=("jax",),
    ),
    Workload(
        name="reinforce-linear",
        algo="reinforce",
        env_id="CartPole-v1",
        num_envs=1024,
        num_steps=128,
        lr=5e-2,
        steps=16_777_216,
        target_ratio=None,
        one_core_target_ratio=3.0,
        peers=("jax",),
    ),
    Workload(
        name="env-step",
        algo=None,
        env_id="CartPole-v1",
        num_envs=1024,
        num_steps=1,
        steps=16_777_216,
        target_ratio=20.0,
        peers=("gymnasium", "gymnax", "envpool"),
    ),
)
WORKLOADS = {workload.name: workload for workload in _WORKLOADS}

_CONTROL_TASKS = (
    ControlTask("CartPole-v1", target_return=475.0, max_gain=500.0),
    ControlTask("Acrobot-v1", target_return=-90.0, max_gain=0.0),
    ControlTask("Pendulum-v1", target_return=-185.0, max_gain=0.0),
    ControlTask("MountainCar-v0", target_return=-115.0, max_gain=0.0),
    ControlTask("MountainCarContinuous-v0", target_return=90.0, max_gain=100.0),
)
CONTROL_TASKS = {task.env_id: task for task in _CONTROL_TASKS}
