"""The one training loop."""

import math
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import Any, Self

from pgcore import _core
from pgcore._checks import check_seed, whole_number
from pgcore._files import PathLike
from pgcore._ranks import Ranks
from pgcore.checkpoint import Init, Start, load_trainer, save_trainer
from pgcore.checkpoint.policies import ARCHITECTURE
from pgcore.config import TRPO, Config, GradientConfig, SearchConfig
from pgcore.envs import EnvLike, resolve
from pgcore.envs.source import Source
from pgcore.methods.base import Method, Metrics
from pgcore.methods.gradient import AdvantageFunction, GradientMethod
from pgcore.methods.search import SearchMethod
from pgcore.methods.trust_region import TrustRegionMethod
from pgcore.policy import Critic, Policy
from pgcore.presets import make_config

Callback = Callable[["Trainer", Metrics], bool | None]

BYTES_FOR_EACH_WEIGHT = 28  # itself, its gradient, Adam's moments, and the copies that undo a step
POLICY_SETTINGS = (*ARCHITECTURE, "init_std", "init_probs", "init_mean", "init_weights")


def _preset(
    env: EnvLike, algo: str | None, start: Start | None, settings: Mapping[str, Any]
) -> Config:
    inherited = start.settings(algo) if start else {}
    return make_config(env if isinstance(env, str) else None, algo, inherited, settings)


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
            config = _preset(env, None, start, {})
        if not isinstance(config, Config) or not hasattr(config, "algo"):
            raise TypeError(f"config must be an object such as pgcore.PPO(), not {config!r}")
        self.ranks = Ranks(comm)
        self.seed = self.ranks.first(check_seed(seed)) if seed is None else check_seed(seed)
        self.advantage_fn = advantage_fn
        self.env = env
        config = start.fit(config) if start else config
        self.source = resolve(env, config.env_kwargs, config.async_envs)
        try:
            self.config = _fit_num_envs(config, self.source)
            if self.ranks.size > 1:
                settings = self.config.model_dump(exclude={"env_kwargs"})
                self.ranks.require_same(seed=self.seed, algorithm=config.algo, **settings)
            self.policy = self._make_policy(self.ranks.threads(threads), start)
            self.method = self._make_method(advantage_fn)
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

    def _make_policy(self, threads: int | None, start: Start | None) -> Policy:
        source = self.source
        if start:
            start.codec.require_same(source.codec)
        _require_room(self.config, source)
        settings = {name: getattr(self.config, name) for name in POLICY_SETTINGS}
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
        callbacks = list(callbacks)
        while self.steps < target:
            metrics = self.step()
            stops = [callback(self, metrics) for callback in callbacks]
            if self.ranks.any(any(stops)):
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
    algo: str | None = None,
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
    if config is None:
        config = _preset(env, algo, start, settings)
    elif algo not in (None, config.algo):
        raise ValueError(f"algo is {algo!r}, but the config is for {config.algo!r}")
    else:
        config = config.replace(**settings)
    trainer = Trainer(
        env, config, seed=seed, threads=threads, init=start, advantage_fn=advantage_fn
    )
    return trainer.train(callbacks=callbacks)
