"""The extension. Observations and actions are rows of float32: see cpp/base/spaces.h."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_Floats = NDArray[np.float32]
_Doubles = NDArray[np.float64]
_Flags = NDArray[np.bool_]
_Counts = NDArray[np.int64]

BUILD: str
ENV_VERSION: int
TERMINATED: int
TRUNCATED: int
DONE: int
SKIPPED: int
TILE: int
OBS_CLIP: float

class NumericalError(FloatingPointError): ...
class TooLarge(MemoryError): ...
class NoThreads(OSError): ...
class EnvFailure(RuntimeError): ...

def end_with_parent(parent: int, /) -> None: ...
def set_memory_limit(size: int, /) -> None: ...
def require_room(size: float, /) -> None: ...
def memory_in_use() -> int: ...

class _Stateful:
    def get_state(self) -> dict[str, NDArray[Any]]: ...
    def set_state(self, arrays: Mapping[str, Any], /) -> None: ...

class Context:
    threads: int
    shared_tasks: int
    def __init__(
        self, *, threads: int, all_reduce: Callable[[NDArray[Any], bool], None] | None = None
    ) -> None: ...

class Spaces:
    def __init__(
        self,
        *,
        dense: int,
        tables: Sequence[int],
        categories: Sequence[int],
        low: Sequence[float],
        high: Sequence[float],
        parts: Sequence[tuple[str, Sequence[int]]] = (),
    ) -> None: ...
    def fits(self, other: Spaces, /) -> bool: ...

class LayerSpec:
    def __init__(
        self,
        *,
        kind: str,
        network: str,
        sources: Sequence[str],
        target: str,
        width: int,
        activation: str = "identity",
        bias: bool = False,
        inner: Sequence[LayerSpec] = (),
    ) -> None: ...

class Model(_Stateful):
    draws: int
    def __init__(
        self,
        context: Context,
        *,
        spaces: Spaces,
        layers: Sequence[LayerSpec],
        group_width: int,
        shown_dense: Sequence[int],
        shown_tables: Sequence[int],
    ) -> None: ...
    def get_parameters(self, network: str, /) -> _Floats: ...
    def set_parameters(self, network: str, values: ArrayLike, /) -> None: ...
    def values(self, obs: ArrayLike, actions: ArrayLike | None, /) -> _Floats: ...
    def act(self, obs: ArrayLike, seed: int | None, /) -> _Floats: ...
    def probs(self, obs: ArrayLike, /) -> _Floats: ...
    def std(self, obs: ArrayLike, /) -> _Floats: ...
    def log_prob(self, obs: ArrayLike, actions: ArrayLike, /) -> _Floats: ...
    def entropy(self, obs: ArrayLike, /) -> _Floats: ...
    def grad_log_prob(
        self, obs: ArrayLike, actions: ArrayLike, weights: ArrayLike, /
    ) -> _Floats: ...

class Env(_Stateful):
    num_envs: int
    block_size: int
    masked: bool
    def reports(self) -> tuple[_Counts, _Doubles]: ...

def classic_control_env(*, num_envs: int, block_size: int, name: str) -> Env: ...
def tabular_env(
    *,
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
    *,
    num_envs: int,
    block_size: int,
    name: str,
    arms: int,
    weights: Sequence[float],
    reward_std: float,
) -> Env: ...

class UserEnv:
    def __init__(
        self,
        *,
        num_envs: int,
        block_size: int,
        name: str,
        spaces: Spaces,
        masked: bool,
        reported: int,
        reports_always: bool,
        cost: int,
    ) -> None: ...

class Compiled:
    def __init__(
        self, *, name: str, state_size: int, reset: int, step: int, info: int, params: _Doubles
    ) -> None: ...

def compiled_env(env: UserEnv, functions: Compiled, /) -> Env: ...

class MujocoPart:
    least: float
    def __init__(self, name: str, offset: int, size: int, /) -> None: ...

class MujocoWorld:
    def __init__(
        self,
        *,
        model: int,
        model_bytes: int,
        first_row: Sequence[float],
        physics: MujocoPart,
        positions: MujocoPart,
        velocities: MujocoPart,
        watch: MujocoPart,
        own: MujocoPart,
        model_fields: Sequence[MujocoPart],
        outputs: Sequence[MujocoPart],
        offsets: Sequence[int],
        afterwards: Sequence[str],
        warnings: Sequence[str],
        warning_ints: int,
        timestep: float,
        no_stage: int,
        all_stages: int,
    ) -> None: ...

class MujocoTask: ...

class StockTask(MujocoTask):
    places: list[str]
    terms: list[str]
    def __init__(
        self,
        id: str,
        *,
        field: Callable[[str], tuple[int, int]],
        numbers: Callable[[str], Sequence[float]],
        body: Callable[[str], int],
    ) -> None: ...

def compiled_task(functions: Compiled, /) -> MujocoTask: ...
def mujoco_env(
    env: UserEnv,
    symbols: Callable[[str], int],
    world: MujocoWorld,
    task: MujocoTask,
    owner: object,
    /,
) -> Env: ...
def python_env(
    *,
    num_envs: int,
    name: str,
    spaces: Spaces,
    masked: bool,
    can_pause: bool,
    first_number: int,
    number_step: int,
    adapter: object,
) -> Env: ...

class UsualStep:
    def __init__(
        self, shape: Sequence[int], reward_types: frozenset[type], mask_key: str, /
    ) -> None: ...

class Turns:
    def __init__(
        self, live: Sequence[memoryview], states: ArrayLike, drew: Callable[[], None], /
    ) -> None: ...
    def take(self, lane: int, work: Callable[[], Any], /) -> Any: ...
    def step_all(
        self,
        envs: Sequence[Any],
        actions: Any,
        flags: NDArray[np.int32],
        obs: _Floats,
        rewards: _Floats,
        usual: UsualStep | None,
        finish: Callable[[int, Any], None],
    ) -> None: ...

class Stepper(_Stateful):
    def __init__(self, env: Env, /) -> None: ...
    def reset(self) -> _Floats: ...
    def observe(self) -> None: ...
    def step(
        self, actions: ArrayLike, time_limit: int, /
    ) -> tuple[_Floats, _Doubles, _Flags, _Flags]: ...

class Plan:
    steps: int
    episodes: int
    min_steps: int
    time_limit: int
    keep_steps: bool
    keep_episodes: bool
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
    def __init__(self, **fields: float) -> None: ...

class Collector(_Stateful):
    steps_taken: int
    masked: bool
    def __init__(self, env: Env, /) -> None: ...
    def seed(self, seed: int, first_index: int, /) -> None: ...
    def reserve(self, steps: int, /) -> None: ...
    def collect(self, model: Model, plan: Plan, /) -> Tally: ...
    def restarts(self, plan: Plan, /) -> bool: ...
    def play(self, model: Model, plan: Plan, members: _Floats, /) -> Tally: ...
    def return_sums(self) -> _Doubles: ...
    def stretch(self) -> dict[str, Any]: ...
    def assemble(self, stretches: Sequence[dict[str, Any]], whole_episodes: bool, /) -> None: ...
    def batch(self) -> dict[str, NDArray[Any]]: ...
    def write_column(self, name: str, values: ArrayLike, /) -> None: ...
    def ended(self) -> tuple[_Counts, _Doubles, _Counts]: ...

def returns(
    rewards: ArrayLike,
    flags: ArrayLike,
    next_values: ArrayLike | None,
    *,
    gamma: float,
    lam: float,
    n_steps: int,
) -> _Floats: ...

class EstimatorSettings:
    def __init__(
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

class Estimator(_Stateful):
    explained_variance: float
    reward_scale: float
    reward_rate: float
    def __init__(self, model: Model, collector: Collector, /) -> None: ...
    def configure(self, settings: EstimatorSettings, /) -> None: ...
    def estimate(self, learn: bool, /) -> None: ...
    def weigh(self) -> None: ...
    def observe(self) -> list[int]: ...

class Loss:
    uses_ratio: bool

def score_loss(*, entropy_coef: float) -> Loss: ...
def clipped_loss(*, clip: float, entropy_coef: float) -> Loss: ...
def compiled_loss(
    *, address: int, coefs: Sequence[float], uses_entropy: bool, uses_value: bool
) -> Loss: ...

class UpdateSettings:
    def __init__(
        self,
        *,
        epochs: int = 1,
        critic_epochs: int = 1,
        minibatch_size: int = 0,
        value_coef: float = 0.5,
        adam_epsilon: float = 1e-8,
        max_grad_norm: float = 0,
    ) -> None: ...

class UpdateReport:
    objective: float
    entropy: float
    kl: float
    clip_fraction: float
    grad_norm: float
    value_loss: float

class Learner(_Stateful):
    entropy: float
    def __init__(self, estimator: Estimator, *, adam: bool, seed: int) -> None: ...
    def configure(self, settings: UpdateSettings, loss: Loss, /) -> None: ...
    def update(self, *, lr: float, critic_lr: float) -> UpdateReport: ...
    def gradient(self) -> _Floats: ...
    def fisher_product(self, vector: ArrayLike, /) -> _Floats: ...
    def try_step(self, candidate: ArrayLike, *, entropy_coef: float) -> tuple[float, float]: ...

# For tests: see cpp/bindings/probes.cpp.
def wrong_answers() -> list[str]: ...
def product(a: ArrayLike, b: ArrayLike, *, by_column: bool = False) -> _Floats: ...
def row_dots(left: ArrayLike, right: ArrayLike) -> _Floats: ...
def run_tasks(
    context: Context, *, count: int, cost: int, failing: int = ..., helpers: int = 0
) -> tuple[list[int], list[int]]: ...
def shuffled(count: int, seed: int, number: int, /) -> NDArray[np.uint32]: ...
