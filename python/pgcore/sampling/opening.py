"""The collector that suits a source."""

from typing import cast

from pgcore.envs.source import Source
from pgcore.model.policy import Policy
from pgcore.sampling.collector import Collector


def open_collector(source: Source, num_envs: int, policy: Policy, block_size: int = 0) -> Collector:
    """New environments, for `policy`'s model to act in, on as many cores as that has."""
    if source.native:
        return Collector.of(source, source.open(num_envs, block_size))
    # Imported here, which keeps the start-up of native runs short.
    from pgcore.envs.gym.source import GymSource
    from pgcore.sampling.python.movable import python_collector

    return python_collector(cast(GymSource, source), num_envs, policy)
