"""The one training loop."""

import math
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import Any, Self

import numpy as np

from pgcore import _core
from pgcore._attributes import fixed
from pgcore._checks import check_seed, whole_number
from pgcore._files import PathLike
from pgcore._ranks import Ranks
from pgcore.checkpoint import Init, Start, load_trainer, save_trainer
from pgcore.checkpoint.policies import ARCHITECTURE
from pgcore.config import PRIORS, TRPO, Config, GradientConfig, SearchConfig
from pgcore.envs import EnvLike, resolve
from pgcore.envs.source import Source
from pgcore.methods.base import Method, Metrics
from pgcore.methods.gradient import AdvantageFunction, GradientMethod
from pgcore.methods.search import SearchMethod
from pgcore.methods.trust_region import TrustRegionMethod
from pgcore.policy import Critic, Policy
from pgcore.presets import config_class, make_config

Callback = Callable[["Trainer", Metrics], object]

BYTES_FOR_EACH_WEIGHT = 28  # itself, its gradient, Adam's moments, and the copies that undo a step
LIVE_SETTINGS = (
    *("steps", "lr", "critic_lr", "lr_schedule", "adam_epsilon", "max_grad_norm", "entropy_coef"),
    *("gamma", "returns", "gae_lambda", "n_steps", "reward_rate_lr", "normalize_advantages"),
    *("noise_correlation", "epochs", "critic_epochs", "clip"),
    *("max_kl", "cg_iterations", "cg_damping", "line_search_steps"),
    *("mutation_std", "crossover", "deterministic"),
)
"""Those that may change between iterations."""


def choose_config(
    env: EnvLike,
    algo: str | Config | None,
    config: Config | None,
    start: Start | None,
    settings: Mapping[str, Any],
) -> Config:
    """The preset for (env, algo), or a config in either argument, changed by `settings`."""
    if isinstance(algo, Config):
        if config is not None:
            raise TypeError("there are two configs: give one, as algo or as config")
        algo, config = None, algo
    if config is None:
        inherited = start.settings(algo) if start else {}
        return make_config(env if isinstance(env, str) else None, algo, inherited, settings)
    _require_config(config)
    if algo is not None and config_class(algo).algo != config.algo:
        raise ValueError(f"algo is {algo!r}, but the config is for {config.algo!r}")
    return config.replace(**settings)


def _require_config(config: object) -> None:
    if not isinstance(config, Config) or not hasattr(config, "algo"):
        raise TypeError(f"config must be an object such as pgcore.PPO(), not {config!r}")


def _same(first: object, second: object) -> bool:
    try:
        return bool(first == second)
    except ValueError:  # env_kwargs with another array
        return False


def _fit_num_envs(config: Config, source: Source) -> Config:
    """The config with the number of environments that will really run."""
    if not isinstance(config, GradientConfig):
        return config
    asked = config.num_envs if "num_envs" in config.model_fields_set else None
    count = source.count(asked, config.num_envs)
    if source.fixed_num_envs is None:
        count = min(count, config.episodes or count)
    return config if count == config.num_envs else config.replace(num_envs=count)


def _require_room(config: Config, source: Source) -> None:
    """Refuses at once networks that would only fail after their weights had been drawn."""
    inputs = source.codec.obs.dense + sum(source.codec.obs.tables)
    networks = config.hidden, getattr(config, "critic_hidden", None) or ()
    weights = sum(a * b for hidden in networks for a, b in pairwise((inputs, *hidden)))
    _core.require_room(float(weights * BYTES_FOR_EACH_WEIGHT))


@fixed("policy", advice="assign policy.parameters, or start another trainer with init=")
@fixed("env", "source", "seed", "advantage_fn", advice="start another trainer with init=")
class Trainer:
    """Trains one policy on one environment. With no config, it takes PPO's preset.

    `init` is a file, a policy or a trainer to fine-tune a copy of.
    `advantage_fn(batch, values)` replaces the algorithm's own advantages, once an iteration.
    `comm` is an mpi4py communicator whose ranks share the environments out.
    """

    def __init__(
        self,
        env: EnvLike,
        config: Config | None = None,
        *,
        seed: int | None = 0,
        threads: int | None = None,
        init: "Init | None" = None,
        advantage_fn: AdvantageFunction | None = None,
        comm: Any = None,
    ) -> None:
        start = None if init is None else Start(init)
        if config is None:
            config = choose_config(env, None, None, start, {})
        _require_config(config)
        self.ranks = Ranks(comm)
        self.seed = self.ranks.first(check_seed(seed)) if seed is None else check_seed(seed)
        self.advantage_fn = advantage_fn
        self.env = env
        config = start.fit(config) if start else config
        self.source = resolve(env, config.env_kwargs, config.async_envs)
        try:
            self._situation = self.source.situation._replace(
                advantage_fn=advantage_fn is not None, init=start is not None
            )
            config = _fit_num_envs(config.fitted(self._situation), self.source)
            # Handed on to another run, these settings apply where they can.
            self._config = config.suggesting(config.model_fields_set)
            self._require_same_on_ranks()
            self.policy = self._make_policy(self.ranks.threads(threads), start)
            self.method = self._make_method(advantage_fn)
            self.policy.masked = self.method.env.masked
            if start:
                start.apply(self)
        except BaseException:
            self.close()
            raise
        self.steps = self.iterations = self.episodes = 0
        self.seconds = 0.0
        self.episode_return = self.episode_length = math.nan
        self.last_decay = 1.0
        self._lock = threading.RLock()
        self._stepping = False

    @property
    def config(self) -> Config:
        """The settings in force. Rates and coefficients may be changed by assigning another."""
        return self._config

    @config.setter
    def config(self, config: Config) -> None:
        _require_config(config)
        with self._lock:
            old = self._config
            if config.algo != old.algo:
                raise ValueError(f"a trainer of {old.algo} cannot take a config of {config.algo}")
            kept = [name for name, value in config if _same(value, getattr(old, name))]
            # Only to refuse new settings. Old ones stay, in case they come into effect again.
            config.suggesting(kept).fitted(self._situation)
            for name, value in config:
                if name not in LIVE_SETTINGS and not _same(value, getattr(old, name)):
                    raise ValueError(
                        f"{name} cannot change in a running trainer: start another with init="
                    )
            self.method.configure(config)
            self._config = config.suggesting(config.model_fields_set)

    def _require_same_on_ranks(self) -> None:
        if self.ranks.size > 1:
            settings = self.config.model_dump(exclude={"env_kwargs"})
            self.ranks.require_same(seed=self.seed, algorithm=self.config.algo, **settings)
        self._agreed = self.config

    def _make_policy(self, threads: int | None, start: Start | None) -> Policy:
        source = self.source
        if start:
            start.codec.require_same(source.codec)
        _require_room(self.config, source)
        settings = {name: getattr(self.config, name) for name in (*ARCHITECTURE, *PRIORS)}
        return Policy(
            source.observation_space,
            source.action_space,
            seed=self.seed,
            threads=threads,
            **settings,
        )

    def _make_method(self, advantage_fn: AdvantageFunction | None) -> Method:
        config = self.config
        if isinstance(config, GradientConfig):
            cls = TrustRegionMethod if isinstance(config, TRPO) else GradientMethod
            return cls(config, self.policy, self.source, self.seed, self.ranks, advantage_fn)
        assert isinstance(config, SearchConfig)
        if advantage_fn is not None or self.ranks.size > 1:
            raise ValueError(f"{config.algo} has no gradient: it takes no advantage_fn and no MPI")
        return SearchMethod(config, self.policy, self.source, self.seed)

    @property
    def critic(self) -> Critic | None:
        """The live v(s), if the algorithm learns one."""
        return self.method.critic

    @property
    def q_critic(self) -> Critic | None:
        """The live q(s, a), if the algorithm learns one."""
        return self.method.q_critic

    def step(self) -> Metrics:
        """One iteration: collect, estimate, update."""
        with self._lock:
            if self._stepping:
                raise RuntimeError("step() was called from inside step()")
            self._stepping = True
            started = time.perf_counter()
            try:
                if self.ranks.size > 1 and self.ranks.any(self.config is not self._agreed):
                    self._require_same_on_ranks()
                self.policy.masked = self.method.env.masked  # a resumed policy may not know
                if self.iterations == 0:
                    self._warm_up()
                tally = self.method.collect(self.iterations)
                learned = self.method.update(self._decay())
            except (_core.NumericalError, _core.EnvFailure) as error:
                step = self.steps + self.method.collector.steps_taken
                raise type(error)(f"{error} (at step {step})") from None
            finally:
                self._stepping = False
            return self._record(tally, time.perf_counter() - started) | learned

    def train(self, steps: int | None = None, *, callbacks: Iterable[Callback] = ()) -> Self:
        """Trains on to `steps` in all, by default `config.steps`, or until a callback returns True.

        A target past `config.steps` replaces it, which stretches a decaying learning rate.
        """
        target = self.config.steps if steps is None else whole_number("steps", steps, 0, 2**63 - 1)
        if target > self.config.steps:
            self.config = self.config.replace(steps=target)
        if self.steps >= target > 0:
            warnings.warn(
                f"steps is a total, and this trainer has taken {self.steps:,} already, so there is "
                f"nothing to do; train(trainer.steps + {target}) trains for {target:,} more",
                stacklevel=2,
            )
        callbacks = list(callbacks)
        while self.steps < (self.config.steps if steps is None else target):
            metrics = self.step()
            answers = [callback(self, metrics) for callback in callbacks]
            if self.ranks.any(any(answer is True or answer is np.True_ for answer in answers)):
                break
        return self

    def _warm_up(self) -> None:
        if self.config.normalize_obs and self.policy.native.obs_scaling is None:
            self.method.warm_up(getattr(self.config, "num_envs", self.method.env.num_envs))

    def _decay(self) -> float:
        if getattr(self.config, "lr_schedule", "constant") == "linear":
            if self.steps < self.config.steps:
                self.last_decay = 1 - self.steps / self.config.steps
            else:
                warnings.warn(
                    "the learning rate's decay has ended, so it stays at its last value; "
                    "train(steps=N) stretches the decay to N steps",
                    stacklevel=3,
                )
        else:
            self.last_decay = 1.0
        return self.last_decay

    def _record(self, tally: _core.Tally, seconds: float) -> Metrics:
        self.method.limit.report(tally)
        steps, episodes, returns, lengths = self.ranks.total(
            tally.steps, tally.episodes, tally.return_sum, tally.length_sum
        )
        self.iterations += 1
        self.steps += int(steps)
        self.episodes += int(episodes)
        self.seconds += seconds
        if episodes:
            self.episode_return, self.episode_length = returns / episodes, lengths / episodes
        return {
            "iteration": self.iterations,
            "steps": self.steps,
            "episodes": self.episodes,
            "episode_return": self.episode_return,
            "episode_length": self.episode_length,
            "seconds": self.seconds,
            "steps_per_second": steps / seconds,
        }

    def save(self, path: PathLike) -> None:
        """Writes all that a resume needs to one .npz file, atomically.

        With a `comm`, every rank must call it, and rank 0 writes.
        """
        with self._lock:
            save_trainer(self, path)

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        env: "EnvLike | None" = None,
        env_kwargs: Mapping[str, Any] | None = None,
        threads: int | None = None,
        advantage_fn: AdvantageFunction | None = None,
        comm: Any = None,
    ) -> Self:
        """Resumes a saved run, on any number of threads or ranks.

        No code that the file names is run, so `env` must be given again unless it is a built-in
        or registered id. So must `advantage_fn`, and any `env_kwargs` that are objects or paths.
        """
        return load_trainer(cls, path, env, env_kwargs, threads, advantage_fn, comm)

    def close(self) -> None:
        """Closes the Python environments that pgcore made."""
        if self.source is not self.env:  # another trainer may be using a Source that was passed in
            self.source.close()


def train(
    env: EnvLike,
    algo: str | Config | None = None,
    *,
    config: Config | None = None,
    seed: int | None = 0,
    threads: int | None = None,
    init: "Init | None" = None,
    callbacks: Iterable[Callback] = (),
    advantage_fn: AdvantageFunction | None = None,
    **settings: Any,
) -> Trainer:
    """Trains with the preset for (env, algo), or with `config`, changed by any `settings`."""
    start = None if init is None else Start(init)
    config = choose_config(env, algo, config, start, settings)
    trainer = Trainer(
        env, config, seed=seed, threads=threads, init=start, advantage_fn=advantage_fn
    )
    return trainer.train(callbacks=callbacks)
