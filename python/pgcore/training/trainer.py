"""The one training loop."""

import math
import os
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, TypeAlias

import numpy as np

from pgcore._base import core
from pgcore._base.attributes import fixed
from pgcore._base.checks import check_seed, whole_number
from pgcore._base.files import PathLike
from pgcore._base.ranks import Ranks
from pgcore.checkpoint.archive import Archive, CheckpointError
from pgcore.checkpoint.header import Progress
from pgcore.checkpoint.info import summarize
from pgcore.config import PRIORS, TRPO, Config, GradientConfig, SearchConfig
from pgcore.envs import EnvLike, reports, resolve
from pgcore.envs.source import Source
from pgcore.model.network import Critic
from pgcore.model.policy import Policy
from pgcore.model.saving import saved_spec
from pgcore.model.spec import ARCHITECTURE, CRITIC, POLICY, Q_CRITIC, ModelSpec
from pgcore.presets import require_config, resolve_config
from pgcore.training.fine_tuning import Start
from pgcore.training.methods.base import Method, Metrics, Setup
from pgcore.training.methods.gradient import GradientMethod
from pgcore.training.methods.search import SearchMethod
from pgcore.training.methods.trust_region import TrustRegionMethod
from pgcore.training.own_loss import OwnLoss
from pgcore.training.saving import archive_run, restore_run, resumed_config, save_run

Init: TypeAlias = "PathLike | Policy | Trainer"
Function: TypeAlias = Callable[..., Any] | str | None
Callback = Callable[["Trainer", Metrics], object]

BYTES_FOR_EACH_WEIGHT = 28  # itself, its gradient, Adam's moments, and the copies that undo a step
LIVE_SETTINGS = (
    *("steps", "lr", "critic_lr", "lr_schedule", "adam_epsilon", "max_grad_norm", "entropy_coef"),
    *("gamma", "returns", "gae_lambda", "n_steps", "reward_rate_lr", "normalize_advantages"),
    *("noise_correlation", "epochs", "critic_epochs", "clip", "value_coef", "loss_coefs"),
    *("max_kl", "cg_iterations", "cg_damping", "line_search_steps"),
    *("mutation_std", "crossover", "deterministic"),
)
"""Those that may change between iterations."""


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


def _given(**functions: Function) -> dict[str, Function]:
    return {name: function for name, function in functions.items() if function is not None}


def _start_from(init: "Init") -> Start:
    if isinstance(init, Policy | Trainer):
        return Start(init.archive())
    if isinstance(init, str | os.PathLike):
        return Start(Archive.load(init))
    raise TypeError(f"init must be a path, a Policy or a Trainer, not {type(init).__name__}")


@fixed("policy", advice="assign policy.parameters, or start another trainer with init=")
@fixed(
    "env", "source", "seed", "advantage_fn", "loss_fn", advice="start another trainer with init="
)
class Trainer:
    """Trains one policy on one environment. With no config, it takes PPO's preset.

    `init` is a file, a policy or a trainer to fine-tune a copy of.
    `advantage_fn` and `loss_fn` are the settings of those names: see docs/own-algorithms.md.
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
        advantage_fn: Function = None,
        loss_fn: Function = None,
        comm: Any = None,
    ) -> None:
        start = None if init is None else _start_from(init)
        functions = _given(advantage_fn=advantage_fn, loss_fn=loss_fn)
        config = resolve_config(env, None, functions, config=config)
        own_loss = OwnLoss(function) if (function := config.function("loss_fn")) else None
        self.ranks = Ranks(comm)
        self.seed = self.ranks.first(check_seed(seed)) if seed is None else check_seed(seed)
        self.advantage_fn, self.loss_fn = config.function("advantage_fn"), function
        self.env = env
        config = start.fit(config) if start else config
        self._stated_steps = config.steps if "steps" in config.stated else 0
        self.source = resolve(env, config.env_kwargs, config.async_envs)
        try:
            self._situation = self.source.situation._replace(
                init=start is not None, loss_reads=own_loss.reads if own_loss else None
            )
            config = _fit_num_envs(config.fitted(self._situation), self.source)
            # Handed on to another run, these settings apply where they can.
            self._config = config.suggesting(config.model_fields_set)
            self._require_same_on_ranks()
            if self.source.route and not (self.source.native or config.async_envs):
                warnings.warn(f"{self.source.name} runs {self.source.route}", stacklevel=2)
            if start:
                start.spec.codec.require_same(self.source.codec)
            self.method = self._make_method(self._make_setup(self.ranks.threads(threads)), own_loss)
            self.method.expect(config.steps / self.ranks.size)
            self.policy = self.method.policy
            self.policy.masked = self.method.env.masked
            if start:
                start.apply(self.method)
        except BaseException:
            self.close()
            raise
        self.steps = self.iterations = self.episodes = 0
        self.seconds = 0.0
        self.episode_return = self.episode_length = math.nan
        self.reported: Metrics = {}
        """`success_rate` and each `info/<key>`, from the latest iteration that had them."""
        self.last_totals: reports.Totals = {}
        self.last_decay = 1.0
        self._lock = threading.RLock()
        self._stepping = False

    @property
    def config(self) -> Config:
        """The settings in force. Rates and coefficients may be changed by assigning another."""
        return self._config

    @config.setter
    def config(self, config: Config) -> None:
        require_config(config)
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
            settings = self.config.as_saved() | {"env_kwargs": None}
            self.ranks.require_same(seed=self.seed, algorithm=self.config.algo, **settings)
        self._agreed = self.config

    def _make_setup(self, threads: int) -> Setup:
        config = self.config
        spec = ModelSpec(
            self.source.codec,
            **{name: getattr(config, name) for name in ARCHITECTURE},
            critics=config.critics(),
            shared_trunk=config.shares_trunk,
        )
        # At once, and not after the weights have been drawn.
        core.require_room(
            float(sum(map(spec.size, (POLICY, *spec.critics))) * BYTES_FOR_EACH_WEIGHT)
        )
        context = core.Context(threads=threads, all_reduce=self.ranks.all_reduce)
        policy = Policy.of(spec, context, self.seed, **{n: getattr(config, n) for n in PRIORS})
        critics = {name: Critic(policy, name, self.seed) for name in spec.critics}
        return Setup(self.source, policy, critics, self.seed, self.ranks)

    def _make_method(self, setup: Setup, own_loss: OwnLoss | None) -> Method:
        config = self.config
        if isinstance(config, SearchConfig):
            return SearchMethod(config, setup)
        assert isinstance(config, GradientConfig)
        cls = TrustRegionMethod if isinstance(config, TRPO) else GradientMethod
        return cls(config, setup, own_loss)

    @property
    def critic(self) -> Critic | None:
        """The live v(s), if the algorithm learns one."""
        return self.method.setup.critics.get(CRITIC)

    @property
    def q_critic(self) -> Critic | None:
        """The live q(s, a), if the algorithm learns one."""
        return self.method.setup.critics.get(Q_CRITIC)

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
                    self.method.warm_up()
                tally = self.method.collect(self.iterations)
                learned = self.method.update(self._decay())
            except (core.NumericalError, core.EnvFailure) as error:
                step = self.steps + self.method.collector.steps_taken
                raise type(error)(f"{error} (at step {step})") from None
            finally:
                self._stepping = False
            metrics = self._record(tally, time.perf_counter() - started) | learned
            return metrics | self.reported if self.reported else metrics

    def call_envs(self, name: str, /, *args: Any, **kwargs: Any) -> list[Any]:
        """Calls a method of each Python environment that this process trains on, in order.

        It reaches through wrappers and into workers, and returns the results.
        """
        if not isinstance(name, str):
            raise TypeError(f"call_envs takes a method's name, not {name!r}")
        with self._lock:
            if self._stepping:
                raise RuntimeError("call_envs() was called from inside step()")
            return self.method.collector.call(name, args, kwargs)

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
        self.method.expect(max(1, max(target, self._stated_steps) - self.steps) / self.ranks.size)
        while self.steps < (self.config.steps if steps is None else target):
            metrics = self.step()
            answers = [callback(self, metrics) for callback in callbacks]
            if self.ranks.any(any(answer is True or answer is np.True_ for answer in answers)):
                break
        return self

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

    def _record(self, tally: core.Tally, seconds: float) -> Metrics:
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
        if self.method.collector.may_report:
            self._record_reports(episodes)
        return {
            "iteration": self.iterations,
            "steps": self.steps,
            "episodes": self.episodes,
            "episode_return": self.episode_return,
            "episode_length": self.episode_length,
            "seconds": self.seconds,
            "steps_per_second": steps / seconds,
        }

    def _record_reports(self, episodes: float) -> None:
        own = reports.totals(self.method.collector.reports()) if episodes else {}
        totals = reports.added(self.ranks.all(own))
        if episodes and reports.SUCCESS_RATE in totals.keys() | self.reported.keys():
            totals = reports.with_failures(totals, episodes)
        if new := totals.keys() - self.reported.keys():
            names = [*self.reported, *reports.kept(new, len(self.reported))]
            totals = {name: totals[name] for name in names if name in totals}
        self.last_totals = totals
        self.reported |= reports.means(totals)

    def archive(self) -> Archive:
        with self._lock:
            progress = {name: getattr(self, name) for name in Progress.model_fields}
            reported = {k: v for k, v in progress.pop("reported").items() if math.isfinite(v)}
            known = {k: value if math.isfinite(value) else None for k, value in progress.items()}
            env_id = self.env if isinstance(self.env, str) else None
            return archive_run(self.method, env_id, Progress(**known, reported=reported))

    def save(self, path: PathLike) -> None:
        """Writes all that a resume needs to one .npz file, atomically.

        With a `comm`, every rank must call it, and rank 0 writes.
        """
        with self._lock:
            save_run(self.archive(), self.ranks, path)

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        env: "EnvLike | None" = None,
        env_kwargs: Mapping[str, Any] | None = None,
        threads: int | None = None,
        advantage_fn: Function = None,
        loss_fn: Function = None,
        comm: Any = None,
    ) -> Self:
        """Resumes a saved run, on any number of threads or ranks.

        No code that the file names is run, so `env` must be given again unless it is a built-in
        or registered id. So must the user's functions, and `env_kwargs` that are objects or paths.
        """
        archive = Archive.load(path)
        info, record = summarize(archive), archive.header.trainer
        spec = saved_spec(archive, with_critics=True)
        functions = _given(advantage_fn=advantage_fn, loss_fn=loss_fn)
        config = resumed_config(archive, info, spec, functions)
        assert record is not None
        chosen, kwargs = info.environment(env, env_kwargs)
        config = config.replace(env_kwargs=kwargs)
        try:
            trainer = cls(chosen, config, seed=record.seed, threads=threads, comm=comm)
        except core.TooLarge as error:
            raise CheckpointError(f"{path} is too large for this machine: {error}") from None
        try:
            spec.codec.require_same(trainer.source.codec)
            restore_run(archive, record, trainer.method)
        except BaseException:
            trainer.close()
            raise
        for name, value in record.progress:
            setattr(trainer, name, math.nan if value is None else value)
        trainer.method.expect(max(1, config.steps - trainer.steps) / trainer.ranks.size)
        return trainer

    def close(self) -> None:
        """Closes the Python environments that pgcore made, and ends their workers."""
        try:
            if hasattr(self, "method"):
                self.method.collector.close()
        finally:
            if self.source is not self.env:  # another trainer may be using one that was passed in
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
    **settings: Any,
) -> Trainer:
    """Trains with the preset for (env, algo), or with `config`, changed by any `settings`."""
    config = resolve_config(env, algo, settings, config=config)
    return Trainer(env, config, seed=seed, threads=threads, init=init).train(callbacks=callbacks)
