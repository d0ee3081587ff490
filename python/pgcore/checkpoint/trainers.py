"""A trainer in a file: everything that an exact resume needs."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pgcore import _core
from pgcore._files import PathLike
from pgcore._spaces import Codec
from pgcore.checkpoint.archive import Archive, CheckpointError, blaming, prefixed
from pgcore.checkpoint.header import EnvRecord, Header, Progress, TrainerRecord
from pgcore.checkpoint.info import ARRAY_SETTINGS, summarize, survives_json
from pgcore.checkpoint.policies import ARCHITECTURE, archive_policy, checked_codec, restore_policy
from pgcore.checkpoint.spaces import Arrays
from pgcore.config import Config, Genetic, GradientConfig
from pgcore.envs import EnvLike
from pgcore.methods.gradient import AdvantageFunction
from pgcore.policy import Critic

if TYPE_CHECKING:
    from pgcore.trainer import Trainer

AnyTrainer = TypeVar("AnyTrainer", bound="Trainer")

_MUST_RESTART = "collector/must_restart"
_PARAMS = "source/params"


def critics_of(trainer: "Trainer") -> dict[Any, Critic]:
    both = {"critic": trainer.critic, "q_critic": trainer.q_critic}
    return {name: critic for name, critic in both.items() if critic is not None}


def _is_per_env(key: str, array: NDArray[Any]) -> bool:
    return array.ndim == 2 and key.startswith(("env/", "collector/", "estimator/"))


def archive_trainer(trainer: "Trainer") -> Archive:
    """This process's state. Under MPI it has the rows of this rank's environments only."""
    policy = archive_policy(trainer.policy)
    arrays, config, critics = policy.arrays, trainer.config, critics_of(trainer)
    arrays |= {f"{name}/parameters": critic.native.parameters for name, critic in critics.items()}
    for name, part in trainer.method.parts().items():
        arrays |= prefixed(name, part.get_state())
    if (params := trainer.source.params) is not None:
        arrays[_PARAMS] = params.copy()
    for name in ARRAY_SETTINGS:
        if (values := getattr(config, name)) is not None:
            arrays[f"settings/{name}"] = np.array(values, np.float64)
    kwargs = {key: value for key, value in config.env_kwargs.items() if survives_json(value)}
    progress = {name: getattr(trainer, name) for name in Progress.model_fields}
    record = TrainerRecord(
        algo=config.algo,
        settings={
            k: v for k, v in config.as_saved().items() if k not in ("env_kwargs", *ARRAY_SETTINGS)
        },
        seed=trainer.seed,
        env=EnvRecord(
            name=trainer.source.name[:4096],
            id=trainer.env if isinstance(trainer.env, str) else None,
            native=trainer.source.native,
            kwargs=kwargs,
            unsaved_kwargs=sorted(config.env_kwargs.keys() - kwargs),
        ),
        advantage_fn=trainer.advantage_fn is not None,
        critics={name: critic.hidden for name, critic in critics.items()},
        progress=Progress(**{k: v if math.isfinite(v) else None for k, v in progress.items()}),
    )
    return Archive(Header(policy=policy.header.policy, trainer=record), arrays)


def _write(archive: Archive, ranks_arrays: list[Arrays], path: PathLike) -> None:
    arrays = archive.arrays
    arrays[_MUST_RESTART] = np.max([own[_MUST_RESTART] for own in ranks_arrays], axis=0)
    for key, array in arrays.items():
        if _is_per_env(key, array):
            arrays[key] = np.concatenate([own[key] for own in ranks_arrays])
            if arrays[_MUST_RESTART].any():  # a failed step can leave NaN in episodes that are over
                np.nan_to_num(arrays[key], copy=False)
    archive.save(path)


def save_trainer(trainer: "Trainer", path: PathLike) -> None:
    archive = archive_trainer(trainer)
    if trainer.ranks.size == 1:
        _write(archive, [archive.arrays], path)
        return
    comm, failure = trainer.ranks.comm, None
    own = {k: a for k, a in archive.arrays.items() if _is_per_env(k, a) or k == _MUST_RESTART}
    gathered = comm.gather(own)
    if trainer.ranks.rank == 0:
        try:
            _write(archive, gathered, path)
        except Exception as error:
            failure = error
    # Every rank waits for the file, and none is left waiting if it cannot be written.
    if (failure := comm.bcast(failure)) is not None:
        raise failure


def check_critics(archive: Archive, codec: Codec) -> None:
    """Raises unless the file has all the weights that its header declares for critics."""
    policy, record = archive.header.policy, archive.header.trainer
    for name, hidden in record.critics.items() if record else ():
        with blaming(archive.name):
            owner = _core.Policy(
                codec.native, policy.hidden, policy.activation, policy.score_actions, 1
            )
            size = _core.Critic(owner, hidden, policy.activation, name == "q_critic").size
        archive.take(f"{name}/parameters", np.float32, (size,))


def _check_sizes(archive: Archive, record: TrainerRecord, config: Config) -> None:
    """Nothing large is built on the config's word alone: the file must have arrays to match."""

    def rows(key: str) -> int:
        return len(np.atleast_1d(archive.arrays.get(key, ())))

    fits = {
        name: getattr(config, name) == getattr(archive.header.policy, name) for name in ARCHITECTURE
    }
    if isinstance(config, GradientConfig):
        fits["num_envs"] = config.num_envs == rows("collector/age")
        hidden = config.hidden if config.critic_hidden is None else config.critic_hidden
        fits["critic_hidden"] = not config.uses_critic or record.critics.get("critic") == hidden
    if isinstance(config, Genetic):
        fits["population"] = config.elite_fraction * config.population <= rows("search/parents") + 1
    for name, fit in fits.items():
        if not fit:
            raise archive.corrupt(f"its setting {name} does not match its arrays")


def load_trainer(
    cls: type[AnyTrainer],
    path: PathLike,
    env: "EnvLike | None",
    env_kwargs: Mapping[str, Any] | None,
    threads: int | None,
    advantage_fn: AdvantageFunction | None,
    comm: Any,
) -> AnyTrainer:
    archive = Archive.load(path)
    record, info = archive.header.trainer, summarize(archive)
    if record is None or info.config is None:
        raise CheckpointError(
            f"{path} holds only a policy, so there is no run to resume: read it with "
            "Policy.load, or train on from it with init= or --init"
        )
    if record.advantage_fn and advantage_fn is None:
        raise CheckpointError(
            f"{path} was trained with an advantage_fn, which a file cannot hold: give it again, "
            "with Trainer.load(..., advantage_fn=)"
        )
    codec = checked_codec(archive)
    check_critics(archive, codec)
    _check_sizes(archive, record, info.config)
    env, kwargs = info.environment(env, env_kwargs)
    config = info.config.replace(env_kwargs=kwargs)
    try:
        trainer = cls(
            env, config, seed=record.seed, threads=threads, advantage_fn=advantage_fn, comm=comm
        )
    except _core.TooLarge as error:
        raise CheckpointError(f"{path} is too large for this machine: {error}") from None
    try:
        codec.require_same(trainer.source.codec)
        _restore(archive, record, trainer)
    except BaseException:
        trainer.close()
        raise
    return trainer


def _restore(archive: Archive, record: TrainerRecord, trainer: "Trainer") -> None:
    method, progress = trainer.method, record.progress
    restore_policy(archive, trainer.policy)
    for name, critic in critics_of(trainer).items():
        critic.parameters = archive.take(f"{name}/parameters", np.float32, (critic.native.size,))
    for name, value in progress:
        setattr(trainer, name, math.nan if value is None else value)
    exact = record.env.native and trainer.source.native
    if not exact and progress.iterations:  # the run's own seed would replay its first episodes
        entropy = np.random.SeedSequence([trainer.seed, 4, progress.iterations])
        method.collector.seed(int(entropy.generate_state(1, np.uint64)[0]) >> 1, method.first_env)
    params = trainer.source.params if exact else None
    num_envs = int(trainer.ranks.total(method.env.num_envs)[0])
    own = slice(method.first_env, method.first_env + method.env.num_envs)
    same_count = np.shape(archive.arrays.get("collector/age", ()))[:1] == (num_envs,)
    for name, part in method.parts().items():
        state = {}
        for field, like in part.get_state().items():
            key = f"{name}/{field}"
            if not _is_per_env(key, like):
                if exact or key != _MUST_RESTART:
                    state[field] = archive.take(key, like.dtype, like.shape)
            elif exact or (key == "collector/random" and same_count):
                users = key == "env/state" and params is not None  # it may hold anything
                shape = (num_envs, like.shape[1])
                state[field] = archive.take(key, like.dtype, shape, finite=not users)[own]
        _check_rows(archive, state, trainer.source.codec)
        part.set_state(state)
    if params is not None:  # last, so that a refused file leaves the user's object as it was
        params[...] = archive.take(_PARAMS, np.float64, params.shape, finite=False)


def _check_rows(archive: Archive, state: Arrays, codec: Codec) -> None:
    """What the core takes for granted about its own state."""
    if "random" in state and not state["random"].any(axis=1).all():
        raise archive.corrupt("a random stream is all zeros")
    if "obs" in state and not archive.take(_MUST_RESTART, np.int32, (1,)).any():
        indices = state["obs"][:, codec.obs.dense : codec.obs.width]
        if ((indices < 0) | (indices > np.subtract(codec.obs.tables, 1))).any():
            raise archive.corrupt("env/obs is outside the observation space")
