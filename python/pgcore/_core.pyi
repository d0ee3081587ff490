"""The extension. Observations and actions are rows of float32: see cpp/base/spaces.h."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Floats = NDArray[np.float32]
_Doubles = NDArray[np.float64]
_Flags = NDArray[np.bool_]

BUILD: str
ENV_VERSION: int
TERMINATED: int
TRUNCATED: int
SKIPPED: int

class NumericalError(FloatingPointError): ...
class TooLarge(MemoryError): ...
class NoThreads(OSError): ...
class EnvFailure(RuntimeError): ...

def wrong_answers() -> list[str]: ...
def set_memory_limit(size: int, /) -> None: ...
def require_room(size: float, /) -> None: ...
def memory_in_use() -> int: ...

class _Stateful:
    def get_state(self) -> dict[str, NDArray[Any]]: ...
    def set_state(self, arrays: Mapping[str, Any], /) -> None: ...

class Spaces:
    dense: int
    tables: list[int]
    categories: list[int]
    low: list[float]
    high: list[float]
    def __init__(
        self,
        dense: int,
        tables: Sequence[int],
        categories: Sequence[int],
        low: Sequence[float],
        high: Sequence[float],
        parts: Sequence[tuple[str, Sequence[int]]] = (),
    ) -> None: ...
    def fits(self, other: Spaces, /) -> bool: ...

class _Network:
    parameters: _Floats
    size: int
    layers: list[tuple[int, int, bool]]

class Policy(_Network, _Stateful):
    OBS_CLIP: ClassVar[float]
    threads: int
    draws: int
    action_scaling: tuple[list[float], list[float]]
    obs_scaling: tuple[list[float], list[float]] | None
    def __init__(
        self, spaces: Spaces, hidden: Sequence[int], activation: str, shared: bool, threads: int, /
    ) -> None: ...
    def act(self, obs: ArrayLike, seed: int | None, /) -> _Floats: ...
    def probs(self, obs: ArrayLike, /) -> _Floats: ...
    def log_prob(self, obs: ArrayLike, actions: ArrayLike, /) -> _Floats: ...
    def entropy(self, obs: ArrayLike, /) -> _Floats: ...
    def grad_log_prob(
        self, obs: ArrayLike, actions: ArrayLike, weights: ArrayLike, /
    ) -> _Floats: ...

class Critic(_Network):
    def __init__(
        self, policy: Policy, hidden: Sequence[int], activation: str, takes_actions: bool, /
    ) -> None: ...
    def values(self, obs: ArrayLike, actions: ArrayLike | None, /) -> _Floats: ...

class Env(_Stateful):
    num_envs: int
    block_size: int
    masked: bool
    native: bool

def classic_control_env(num_envs: int, block_size: int, env_id: str, /) -> Env: ...
def tabular_env(
    num_envs: int,
    block_size: int,
    name: str,
    spaces: Spaces,
    observations: ArrayLike,
    row_ends: ArrayLike,
    probabilities: ArrayLike,
    next_states: ArrayLike,
    rewards: ArrayLike,
    terminal: ArrayLike,
    reward_std: float,
) -> Env: ...
def contextual_bandit_env(
    num_envs: int,
    block_size: int,
    name: str,
    arms: int,
    weights: Sequence[float],
    reward_std: float,
    /,
) -> Env: ...
def compiled_env(
    num_envs: int,
    block_size: int,
    name: str,
    spaces: Spaces,
    state_size: int,
    reset: int,
    step: int,
    params: _Doubles,
    masked: bool,
) -> Env: ...
def python_env(
    num_envs: int, name: str, spaces: Spaces, masked: bool, can_pause: bool, adapter: object, /
) -> Env: ...

class Stepper(_Stateful):
    def __init__(self, env: Env, /) -> None: ...
    def reset(self) -> _Floats: ...
    def observe(self) -> None: ...
    def step(
        self, actions: ArrayLike, time_limit: int, /
    ) -> tuple[_Floats, _Doubles, _Flags, _Flags]: ...

class Plan:
    def __init__(
        self,
        *,
        steps: int = 0,
        episodes: int = 0,
        per_block: bool = False,
        min_steps: int = 0,
        time_limit: int = 0,
        deterministic: bool = False,
        noise_correlation: float = 0,
        discount: float = 1,
        keep_steps: bool = True,
        keep_log_probs: bool = True,
        keep_final: int = ...,
        keep_episodes: bool = False,
    ) -> None: ...

class Tally:
    steps: int
    episodes: int
    terminations: int
    return_sum: float
    length_sum: float
    longest: int

class Collector(_Stateful):
    steps_taken: int
    masked: bool
    def __init__(self, env: Env, /) -> None: ...
    def seed(self, seed: int, first_index: int, /) -> None: ...
    def reserve(self, steps: int, /) -> None: ...
    def collect(self, policy: Policy, plan: Plan, /) -> Tally: ...
    def score(
        self, policy: Policy, plan: Plan, members: ArrayLike, /
    ) -> tuple[_Doubles, Tally]: ...
    def batch(self) -> dict[str, NDArray[Any]]: ...
    def episodes(self) -> tuple[_Doubles, NDArray[np.int64]]: ...

def returns(
    rewards: ArrayLike,
    flags: ArrayLike,
    next_values: ArrayLike | None,
    gamma: float,
    lam: float,
    n_steps: int,
    /,
) -> _Floats: ...
def shuffled(count: int, seed: int, number: int, /) -> NDArray[np.uint32]: ...

class Estimator(_Stateful):
    explained_variance: float
    reward_scale: float
    reward_rate: float
    def __init__(
        self,
        policy: Policy,
        collector: Collector,
        critic: Critic | None = None,
        q_critic: Critic | None = None,
        all_reduce: Callable[[NDArray[Any], bool], None] | None = None,
    ) -> None: ...
    def configure(
        self,
        *,
        gamma: float = 1,
        gae_lambda: float = 1,
        n_steps: int = 0,
        bootstrap: bool = False,
        whole_return: bool = False,
        baseline: str = "none",
        discount_steps: bool = False,
        differential: bool = False,
        reward_rate_lr: float = 0,
        objective_scale: float = 1,
        scale_rewards: bool = False,
        normalize: bool = False,
    ) -> None: ...
    def estimate(self, learn: bool, /) -> None: ...
    def weigh(self) -> None: ...
    def observe(self) -> list[int]: ...
    def values(self) -> tuple[_Floats, _Floats]: ...
    def set_advantages(self, advantages: ArrayLike, /) -> None: ...

class Learner(_Stateful):
    entropy: float
    def __init__(self, estimator: Estimator, *, adam: bool) -> None: ...
    def configure(
        self,
        *,
        epochs: int,
        critic_epochs: int,
        minibatch_size: int,
        clip: float,
        entropy_coef: float,
        adam_epsilon: float,
        max_grad_norm: float,
        seed: int,
    ) -> None: ...
    def update(
        self, lr: float, critic_lr: float, /
    ) -> tuple[float, float, float, float, float]: ...
    def gradient(self) -> _Floats: ...
    def fisher_product(self, vector: ArrayLike, /) -> _Floats: ...
    def try_step(self, candidate: ArrayLike, /) -> tuple[float, float]: ...
