"""A model's description in a file."""

import numpy as np

from pgcore.checkpoint.archive import Archive, blaming
from pgcore.checkpoint.spaces import build_space
from pgcore.model.spec import ARCHITECTURE, POLICY, ModelSpec
from pgcore.spaces import Codec


def saved_spec(archive: Archive, with_critics: bool) -> ModelSpec:
    """It is known only once the file has all the weights that it declares."""
    record = archive.header.policy
    trainer = archive.header.trainer if with_critics else None
    with blaming(archive.name):
        spec = ModelSpec(
            Codec(
                build_space(record.observation_space, "observation_space", archive.arrays),
                build_space(record.action_space, "action_space", archive.arrays),
            ),
            **{name: getattr(record, name) for name in ARCHITECTURE},
            critics={str(name): hidden for name, hidden in trainer.critics.items()}
            if trainer
            else {},
            shared_trunk=bool(trainer and trainer.shared_trunk),
        )
    for network in (POLICY, *spec.critics):
        archive.take(f"{network}/parameters", np.float32, (spec.size(network),))
    return spec
