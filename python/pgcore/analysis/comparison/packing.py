"""Takes a case to another process, with the registered ids that it may use."""

import pickle

from pgcore.analysis.comparison.run import Run, train_and_score
from pgcore.analysis.comparison.study import Case
from pgcore.envs import is_built_in
from pgcore.envs.gym.copying import dumps
from pgcore.envs.gym.registry import Registry


def pack(case: Case) -> bytes:
    return dumps((case, Registry(case.env, is_built_in(case.env, case.config.env_kwargs))))


def run_packed(packed: bytes, seed: int) -> Run:
    """Unpacking also gives each run its own copy of an environment object."""
    case, registry = pickle.loads(packed)
    registry.install()
    return train_and_score(case, seed)
