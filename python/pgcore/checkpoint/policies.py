"""A policy in a file. A trainer's file holds its policy in the same way."""

import io

import numpy as np

from pgcore import _core
from pgcore._checks import check_threads
from pgcore._files import PathLike
from pgcore._spaces import Codec
from pgcore.checkpoint.archive import Archive, blaming, prefixed
from pgcore.checkpoint.header import Header, PolicyRecord
from pgcore.checkpoint.spaces import build_space, describe_space
from pgcore.policy import Policy

ARCHITECTURE = ("hidden", "activation", "score_actions")


def archive_policy(policy: Policy) -> Archive:
    arrays = prefixed("policy", policy.native.get_state())
    record = PolicyRecord(
        observation_space=describe_space(policy.observation_space, "observation_space", arrays),
        action_space=describe_space(policy.action_space, "action_space", arrays),
        masked=policy.masked,
        seed=policy._seed,
        draws=policy.native.draws,
        **{name: getattr(policy, name) for name in ARCHITECTURE},
    )
    return Archive(Header(policy=record), arrays)


def checked_codec(archive: Archive) -> Codec:
    """The saved spaces, once it is known that the file has all the weights that it declares."""
    record = archive.header.policy
    with blaming(archive.name):
        codec = Codec(
            build_space(record.observation_space, "observation_space", archive.arrays),
            build_space(record.action_space, "action_space", archive.arrays),
        )
        # A bare native policy costs nothing until its weights are written.
        bare = _core.Policy(codec.native, record.hidden, record.activation, record.score_actions, 1)
    archive.take("policy/parameters", np.float32, (bare.size,))
    return codec


def restore_weights(archive: Archive, policy: Policy) -> None:
    """Gives `policy` the saved parameters and the scaling of observations and actions."""
    state = archive.take_like("policy", policy.native.get_state())
    if not state["action_scale"].all():
        raise archive.corrupt("policy/action_scale is zero")
    policy.native.set_state(state)


def restore_policy(archive: Archive, policy: Policy) -> None:
    restore_weights(archive, policy)
    with blaming(archive.name):
        policy.masked = archive.header.policy.masked
    policy._seed, policy.native.draws = archive.header.policy.seed, archive.header.policy.draws


def _build(archive: Archive, threads: int | None) -> Policy:
    threads = check_threads(threads)
    codec = checked_codec(archive)
    settings = {name: getattr(archive.header.policy, name) for name in ARCHITECTURE}
    with blaming(archive.name):
        policy = Policy(codec.obs.space, codec.actions.space, threads=threads, **settings)
    restore_policy(archive, policy)
    return policy


def save_policy(policy: Policy, path: PathLike) -> None:
    archive_policy(policy).save(path)


def load_policy(path: PathLike, threads: int | None = None) -> Policy:
    return _build(Archive.load(path), threads)


def policy_to_bytes(policy: Policy) -> bytes:
    file = io.BytesIO()
    archive_policy(policy).write(file)
    return file.getvalue()


def policy_from_bytes(data: bytes, threads: int | None = None) -> Policy:
    return _build(Archive.read(io.BytesIO(data), "the policy's data"), threads)
