"""A policy: the part of a model that acts."""

import io
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from pgcore._base import core
from pgcore._base.attributes import fixed
from pgcore._base.checks import check_seed, check_threads, finite_floats, switch
from pgcore._base.files import PathLike
from pgcore.checkpoint.archive import Archive, blaming, prefixed
from pgcore.checkpoint.header import Header, PolicyRecord
from pgcore.checkpoint.spaces import describe_space
from pgcore.envs import EnvLike, borrowed
from pgcore.model.export import export_policy
from pgcore.model.export.frozen import FrozenPolicy
from pgcore.model.first_weights import first_policy
from pgcore.model.network import Network
from pgcore.model.saving import saved_spec
from pgcore.model.spec import ARCHITECTURE, POLICY, Floats, ModelSpec, check_keys, check_widths
from pgcore.spaces import Codec, Rows, Shape


@fixed(
    "observation_space",
    "action_space",
    "score_actions",
    "state_std",
    "critic_only",
    advice="make another",
)
class Policy(Network):
    """A softmax or diagonal Gaussian policy that acts on raw observations.

    Methods take one observation or a batch with any leading dimensions. `mask` has a flag for
    each action, true where it is legal; for several heads the flags are side by side. A `masked`
    policy needs it in every call, unless its observations have it under an `action_mask` key.
    `parameters` holds each layer's weights and bias, then a constant log-std if there is one.
    """

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        *,
        hidden: Sequence[int] = (64, 64),
        activation: str = "tanh",
        score_actions: bool = False,
        state_std: bool = False,
        critic_only: Sequence[str] = (),
        init_std: float = 1.0,
        init_probs: Any = None,
        init_mean: Any = None,
        init_weights: Any = None,
        action_scale: Any = None,
        masked: bool | None = None,
        seed: int | None = 0,
        threads: int | None = None,
    ) -> None:
        codec = Codec(observation_space, action_space)
        self._set_up(
            ModelSpec(
                codec,
                check_widths(hidden),
                activation,
                score_actions,
                state_std,
                check_keys(critic_only),
            ),
            core.Context(threads=check_threads(threads)),
            check_seed(seed),
            init_std=init_std,
            init_probs=init_probs,
            init_mean=init_mean,
            init_weights=init_weights,
            action_scale=action_scale,
        )
        if masked is not None:
            self.masked = masked

    @classmethod
    def of(cls, spec: ModelSpec, context: core.Context, seed: int, **priors: Any) -> Self:
        """The policy of a new model, which may have critics too."""
        policy = cls.__new__(cls)
        policy._set_up(spec, context, seed, **priors)
        return policy

    def _set_up(self, spec: ModelSpec, context: core.Context, seed: int, **priors: Any) -> None:
        parameters, action_scaling = first_policy(spec, seed, **priors)
        super().__init__(spec, spec.build(context), POLICY)
        self.context = context
        self.observation_space = spec.codec.obs.space
        self.action_space = spec.codec.actions.space
        self.score_actions = bool(spec.score_actions)
        self.state_std = bool(spec.state_std)
        self.critic_only = spec.critic_only
        self.masked = bool(spec.codec.mask_leaves)
        self._seed = seed
        self.parameters = parameters
        self.native.set_state(action_scaling)

    @classmethod
    def for_env(cls, env: EnvLike, **settings: Any) -> "Policy":
        """A new policy for an environment's spaces. `settings` are the constructor's."""
        with borrowed(env) as source:
            # Looking for a mask may reset a Python environment, so not one of the user's own.
            if source.codec.actions.categories and (source.native or not source.fixed_num_envs):
                settings.setdefault("masked", source.open(1).masked)
            return cls(source.observation_space, source.action_space, **settings)

    @property
    def masked(self) -> bool:
        """Whether it learns under action masks, and so knows nothing of illegal actions."""
        return self._masked

    @masked.setter
    def masked(self, masked: bool) -> None:
        if switch("masked", masked) and not self.codec.actions.categories:
            raise ValueError("only discrete actions can be masked")
        self._masked = bool(masked)

    def require_masks_from(self, env_name: str, has_masks: bool) -> None:
        if self._masked and not has_masks:
            raise ValueError(f"the policy was trained with action masks, and {env_name} has none")

    def fitted_to(self, env: Codec) -> "Policy":
        """The policy itself, or a copy for an environment that lacks the critic's keys."""
        keys = getattr(env.obs.space, "spaces", ())
        policy = self
        if self.critic_only and not any(key in keys for key in self.critic_only):
            frozen = self.frozen().without_critic_keys()
            policy, state = Policy.of(frozen.spec, self.context, self._seed), dict(frozen.arrays)
            policy.parameters, policy.masked = state.pop("parameters"), self.masked
            policy.native.set_state(state)
        policy.codec.require_same(env)
        return policy

    def _encode_shown(self, obs: Any) -> tuple[Rows, Shape]:
        shown, batch = self.spec.shown.obs.encode(obs)
        rows = np.zeros((len(shown), self.codec.obs.width), np.float32)
        rows[:, self.spec.shown_columns] = shown
        return rows, batch

    def _rows(self, obs: Any, mask: Any) -> tuple[Rows, Shape]:
        rows, batch = self.codec.rows(obs, mask, self._encode_shown if self.critic_only else None)
        if not self._masked or mask is not None:
            return rows, batch
        if not self.codec.mask_leaves:
            raise ValueError(
                "this policy was trained with action masks, and knows nothing of illegal actions: "
                "pass mask=, such as info['action_mask']"
            )
        return np.concatenate([rows, self.codec.mask_in(rows)], axis=1), batch

    def act(self, obs: Any, deterministic: bool = False, *, mask: Any = None) -> Any:
        """Sampled or most likely actions, within the bounds and in the environment's units."""
        rows, batch = self._rows(obs, mask)
        chosen = self.native.act(
            rows, None if switch("deterministic", deterministic) else self._seed
        )
        return self.codec.actions.decode(chosen, batch)

    def probs(self, obs: Any, *, mask: Any = None) -> Floats:
        """The probability of each discrete action. Several heads' are side by side."""
        if not self.codec.actions.categories:
            raise TypeError("probs() is for discrete actions; use log_prob() for continuous ones")
        rows, batch = self._rows(obs, mask)
        return self.native.probs(rows).reshape(*batch, self.codec.actions.logits)

    def std(self, obs: Any) -> Floats:
        """The deviation of each continuous action, in the environment's units."""
        if self.codec.actions.categories:
            raise TypeError("std() is for continuous actions; use probs() for discrete ones")
        rows, batch = self._rows(obs, None)
        return self.native.std(rows).reshape(batch + self.codec.actions.shape)

    def log_prob(self, obs: Any, actions: Any, *, mask: Any = None) -> Floats:
        """log pi(a | s). A density is in the environment's units, before any clipping."""
        rows, batch = self._rows(obs, mask)
        return self.native.log_prob(rows, self.codec.actions.encode(actions, batch)).reshape(batch)

    def entropy(self, obs: Any, *, mask: Any = None) -> Floats:
        rows, batch = self._rows(obs, mask)
        return self.native.entropy(rows).reshape(batch)

    def grad_log_prob(
        self, obs: Any, actions: Any, weights: Any = None, *, mask: Any = None
    ) -> Floats:
        """sum_i weights[i] * grad log pi(a_i | s_i), in the order of `parameters`."""
        rows, batch = self._rows(obs, mask)
        taken = self.codec.actions.encode(actions, batch)
        weights = np.ones(batch) if weights is None else finite_floats("weights", weights, batch)
        return self.native.grad_log_prob(rows, taken, weights.ravel()).ravel()

    def frozen(self) -> FrozenPolicy:
        arrays = {"parameters": np.asarray(self.parameters), **self.native.get_state()}
        return FrozenPolicy(self.spec, arrays, self.masked)

    def export(self, path: PathLike, *, name: str | None = None) -> None:
        """Writes the deterministic policy as ONNX (.onnx), or as a C function `name` (.h)."""
        export_policy(self.frozen().without_critic_keys(), path, name)

    def archive(self) -> Archive:
        arrays = prefixed(POLICY, self.frozen().arrays)
        record = PolicyRecord(
            observation_space=describe_space(self.observation_space, "observation_space", arrays),
            action_space=describe_space(self.action_space, "action_space", arrays),
            masked=self.masked,
            seed=self._seed,
            draws=self.native.draws,
            **{name: getattr(self, name) for name in ARCHITECTURE},
        )
        return Archive(Header(policy=record), arrays)

    def take_weights(self, archive: Archive) -> None:
        """Takes the saved parameters, and the scaling of observations and actions."""
        state = archive.take_like(POLICY, self.frozen().arrays)
        if not state["action_scale"].all():
            raise archive.corrupt("policy/action_scale is zero")
        self.parameters = state.pop("parameters")
        self.native.set_state(state)

    def restore(self, archive: Archive) -> None:
        record = archive.header.policy
        self.take_weights(archive)
        with blaming(archive.name):
            self.masked = record.masked
        self._seed, self.native.draws = record.seed, record.draws

    @classmethod
    def from_archive(cls, archive: Archive, threads: int | None) -> Self:
        context = core.Context(threads=check_threads(threads))
        spec = saved_spec(archive, with_critics=False)
        with blaming(archive.name):
            policy = cls.of(spec, context, seed=0)
        policy.restore(archive)
        return policy

    def save(self, path: PathLike) -> None:
        """Writes the policy, with its statistics and spaces, to one .npz file, atomically."""
        self.archive().save(path)

    @classmethod
    def load(cls, path: PathLike, *, threads: int | None = None) -> Self:
        """Reads the policy from a file that `Policy.save` or `Trainer.save` wrote."""
        return cls.from_archive(Archive.load(path), threads)

    def __reduce__(self) -> tuple[Any, ...]:
        file = io.BytesIO()
        self.archive().write(file)
        return policy_from_bytes, (file.getvalue(), self.context.threads)

    def __repr__(self) -> str:
        return f"Policy({self.observation_space} -> {self.action_space}, hidden={self.hidden})"


def require_policy(policy: object) -> None:
    if not isinstance(policy, Policy):
        raise TypeError(
            f"expected a pgcore.Policy, such as trainer.policy, not {type(policy).__name__}"
        )


def policy_from_bytes(data: bytes, threads: int | None) -> Policy:
    return Policy.from_archive(Archive.read(io.BytesIO(data), "the policy's data"), threads)
