"""A run in a file: everything that an exact resume needs."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgcore._base.files import PathLike
from pgcore._base.ranks import Ranks
from pgcore.checkpoint.archive import Archive, CheckpointError, prefixed
from pgcore.checkpoint.header import EnvRecord, Header, Progress, TrainerRecord
from pgcore.checkpoint.info import ARRAY_SETTINGS, Info, survives_json
from pgcore.checkpoint.spaces import Arrays
from pgcore.config import FUNCTIONS, Config, GradientConfig, SearchConfig
from pgcore.config.base import label_of
from pgcore.env_ids import is_stock
from pgcore.model.spec import ARCHITECTURE, ModelSpec
from pgcore.spaces import Codec
from pgcore.training.methods.base import Method

_MUST_RESTART = "collector/must_restart"
_PARAMS = "source/params"


def _is_per_env(key: str, array: NDArray[Any]) -> bool:
    return array.ndim == 2 and key.startswith(("env/", "collector/", "estimator/"))


def archive_run(method: Method, env_id: str | None, progress: Progress) -> Archive:
    """This process's state. Under MPI it has the rows of this rank's environments only."""
    setup, config, policy = method.setup, method.config, method.policy.archive()
    arrays = policy.arrays
    arrays |= {f"{name}/parameters": np.asarray(c.parameters) for name, c in setup.critics.items()}
    for name, part in method.parts().items():
        arrays |= prefixed(name, part.get_state())
    if setup.source.params is not None:
        arrays[_PARAMS] = setup.source.params.copy()
    settings = config.as_saved()
    for name in ARRAY_SETTINGS:
        if (values := settings.pop(name)) is not None:
            arrays[f"settings/{name}"] = np.array(values, np.float64)
    del settings["env_kwargs"]
    functions = {name: label for name in FUNCTIONS if (label := settings.pop(name, None))}
    kwargs = {key: value for key, value in config.env_kwargs.items() if survives_json(value)}
    record = TrainerRecord(
        algo=config.algo,
        settings=settings,
        seed=setup.seed,
        env=EnvRecord(
            name=setup.source.name[:4096],
            id=env_id,
            native=setup.source.native,
            stock=None if env_id is None else is_stock(env_id),
            kwargs=kwargs,
            unsaved_kwargs=sorted(config.env_kwargs.keys() - kwargs),
        ),
        functions=functions,
        critics=method.policy.spec.critics,
        shared_trunk=method.policy.spec.shared_trunk,
        progress=progress,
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


def save_run(archive: Archive, ranks: Ranks, path: PathLike) -> None:
    if ranks.size == 1:
        _write(archive, [archive.arrays], path)
        return
    failure = None
    own = {k: a for k, a in archive.arrays.items() if _is_per_env(k, a) or k == _MUST_RESTART}
    gathered = ranks.comm.gather(own)
    if ranks.rank == 0:
        try:
            _write(archive, gathered, path)
        except Exception as error:
            failure = error
    # Every rank waits for the file, and none is left waiting if it cannot be written.
    if (failure := ranks.first(failure)) is not None:
        raise failure


def _own_name(label: str) -> str:
    """A function may have moved from a script to a module."""
    return re.split("[:.]", label)[-1]


def resumed_config(
    archive: Archive, info: Info, spec: ModelSpec, functions: Mapping[str, Any]
) -> Config:
    """The saved settings, with the functions that a file cannot hold."""
    config = info.config
    if config is None:
        raise CheckpointError(
            f"{info.path} holds only a policy, so there is no run to resume: read it with "
            "Policy.load, or train on from it with init= or --init"
        )
    for name, label in info.functions.items():
        if name not in functions:
            raise CheckpointError(
                f"{info.path} was trained with the {name} {label}, which a file cannot hold: give "
                f"it again, with {name}= or --{name.replace('_', '-')}"
            )
        if ":" in label and _own_name(label) != _own_name(given := label_of(functions[name])):
            raise CheckpointError(
                f"{info.path} was trained with the {name} {label}, not {given}; to go on from its "
                "policy with another, use init= or --init"
            )

    def rows(key: str) -> int:
        return len(np.atleast_1d(archive.arrays.get(key, ())))

    # Nothing large is built on the config's word alone: the file must have arrays to match.
    fits = {name: getattr(config, name) == getattr(spec, name) for name in ARCHITECTURE}
    fits["critic_hidden"] = config.critics() == spec.critics
    fits["shared_trunk"] = config.shares_trunk == spec.shared_trunk
    if isinstance(config, GradientConfig):
        fits["num_envs"] = config.num_envs == rows("collector/age")
    if isinstance(config, SearchConfig):
        fits["population"] = config.parents == rows("search/parents")
    for name, fit in fits.items():
        if not fit:
            raise archive.corrupt(f"its setting {name} does not match its arrays")
    return config.replace(**functions)


def restore_run(archive: Archive, record: TrainerRecord, method: Method) -> None:
    setup, iterations = method.setup, record.progress.iterations
    method.policy.restore(archive)
    for name, critic in setup.critics.items():
        critic.parameters = archive.take(f"{name}/parameters", np.float32, (critic.size,))
    exact = record.env.native and setup.source.native
    if not exact and iterations:  # the run's own seed would replay its first episodes
        entropy = np.random.SeedSequence([setup.seed, 4, iterations])
        method.collector.seed(int(entropy.generate_state(1, np.uint64)[0]) >> 1, method.first_env)
    params = setup.source.params if exact else None
    num_envs = int(setup.ranks.total(method.env.num_envs)[0])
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
        _check_rows(archive, state, setup.source.codec)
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
