"""Policies, and the critics that go with them."""

import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from pgcore import _core
from pgcore._action_scaling import action_scaling
from pgcore._attributes import fixed
from pgcore._checks import check_seed, check_threads, finite_floats, switch
from pgcore._network import Floats, Network, check_widths
from pgcore._spaces import Codec, Rows, Shape
from pgcore.envs import EnvLike, borrowed


@fixed("observation_space", "action_space", "score_actions", advice="make another")
class Policy(Network[_core.Policy]):
    """A softmax or diagonal Gaussian policy that acts on raw observations.

    Methods take one observation or a batch with any leading dimensions. `mask` has a flag for
    each action, true where it is legal; for several heads the flags are side by side. A `masked`
    policy needs it in every call, unless its observations have it under an `action_mask` key.
    `parameters` holds each layer's weights and bias, then the log-std of continuous actions.
    """

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        *,
        hidden: Sequence[int] = (64, 64),
        activation: str = "tanh",
        score_actions: bool = False,
        init_std: float = 1.0,
        init_probs: Any = None,
        init_mean: Any = None,
        init_weights: Any = None,
        action_scale: Any = None,
        masked: bool | None = None,
        seed: int | None = 0,
        threads: int | None = None,
    ) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self.codec = Codec(observation_space, action_space)
        self.hidden = check_widths(hidden)
        if activation not in ("tanh", "relu"):
            raise ValueError(f"activation must be 'tanh' or 'relu', not {activation!r}")
        self.activation = activation
        self.score_actions = score_actions = switch("score_actions", score_actions)
        if score_actions and (observation_space.shape or ())[:1] != (self.codec.actions.logits,):
            raise ValueError("score_actions needs observations of shape (actions, features)")
        self.native = _core.Policy(
            self.codec.native, self.hidden, activation, score_actions, check_threads(threads)
        )
        self.group_width = self.codec.obs.dense // (
            self.codec.actions.logits if score_actions else 1
        )
        self._seed = check_seed(seed)
        self.masked = bool(self.codec.mask_leaves) if masked is None else masked
        actions = self.codec.actions
        if actions.categories and (action_scale is not None or init_std != 1):
            raise ValueError("init_std and action_scale are for continuous actions")
        centre, scale = action_scaling(actions.low, actions.high, action_scale)
        self.native.set_state({"action_centre": centre, "action_scale": scale})
        self.parameters = self._first_parameters(init_std, init_probs, init_mean, init_weights)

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

    def _rows(self, obs: Any, mask: Any) -> tuple[Rows, Shape]:
        rows, batch = self.codec.rows(obs, mask)
        if not self._masked or mask is not None:
            return rows, batch
        if not self.codec.mask_leaves:
            raise ValueError(
                "this policy was trained with action masks, and knows nothing of illegal actions: "
                "pass mask=, such as info['action_mask']"
            )
        return np.concatenate([rows, self.codec.mask_in(rows)], axis=1), batch

    def _first_parameters(self, std: float, probs: Any, mean: Any, weights: Any) -> Floats:
        flat = self._random_parameters(np.random.default_rng([self._seed, 0]), output_gain=0.01)
        actions = self.codec.actions
        network_size = len(flat) - len(actions.low)
        if not 1e-8 <= std <= 1e4:
            raise ValueError(f"init_std must be between 1e-8 and 1e4, not {std}")
        if weights is not None and (probs is not None or mean is not None):
            raise ValueError("init_weights leaves nothing for init_probs or init_mean to set")
        if (mean if actions.categories else probs) is not None:
            raise ValueError(
                "init_probs is for discrete actions, and init_mean for continuous ones"
            )
        flat[network_size:] = math.log(std)
        if weights is not None:
            flat[:network_size] = finite_floats("init_weights", np.ravel(weights), (network_size,))
        if probs is not None:
            probs = finite_floats("init_probs", np.ravel(probs), (actions.logits,))
            sums = np.add.reduceat(probs, np.cumsum([0, *actions.categories[:-1]]))
            if self.score_actions or probs.min() <= 0 or not np.allclose(sums, 1, atol=1e-3):
                raise ValueError("init_probs must be positive and sum to 1, without score_actions")
            self._add_to_outputs(flat, np.log(probs))
        if mean is not None:
            centre, half_range = self.native.action_scaling
            mean = finite_floats("init_mean", np.ravel(mean), (len(centre),))
            self._add_to_outputs(flat, (mean - centre) / half_range)
        return flat

    def _add_to_outputs(self, flat: Floats, offset: NDArray[Any]) -> None:
        weights, bias = self.layers(flat)[-1]
        # A pure table has no bias, but every observation picks one row of its first table.
        target = weights[: self.codec.obs.tables[0]] if bias is None else bias
        target += offset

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

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the policy, with its statistics and spaces, to one .npz file, atomically."""
        from pgcore.checkpoint import save_policy

        save_policy(self, path)

    @staticmethod
    def load(path: str | os.PathLike[str], *, threads: int | None = None) -> "Policy":
        """Reads the policy from a file that `Policy.save` or `Trainer.save` wrote."""
        from pgcore.checkpoint import load_policy

        return load_policy(path, threads)

    def export(self, path: str | os.PathLike[str], *, name: str | None = None) -> None:
        """Writes the deterministic policy as ONNX (.onnx), or as a C function `name` (.h)."""
        from pgcore.export import export_policy

        export_policy(self, path, name)

    def __reduce__(self) -> tuple[Any, ...]:
        from pgcore.checkpoint import policy_from_bytes, policy_to_bytes

        return policy_from_bytes, (policy_to_bytes(self), self.native.threads)

    def __repr__(self) -> str:
        return f"Policy({self.observation_space} -> {self.action_space}, hidden={self.hidden})"


def require_policy(policy: object) -> None:
    if not isinstance(policy, Policy):
        raise TypeError(
            f"expected a pgcore.Policy, such as trainer.policy, not {type(policy).__name__}"
        )


class Critic(Network[_core.Critic]):
    """v(s), or q(s, a) with `of_actions`. It answers in the units of the rewards."""

    def __init__(self, policy: Policy, hidden: Sequence[int], of_actions: bool, seed: int) -> None:
        self.codec = policy.codec
        self.hidden = check_widths(hidden)
        self.activation = policy.activation
        self.group_width = policy.group_width
        self.native = _core.Critic(policy.native, self.hidden, self.activation, of_actions)
        self.reward_scale: Callable[[], float] = lambda: 1.0
        """What the rewards that it learns from are multiplied by."""
        rng = np.random.default_rng([seed, 1 + of_actions])
        self.parameters = self._random_parameters(rng, output_gain=0.1 if of_actions else 1.0)

    def __call__(self, obs: Any, actions: Any = None) -> Floats:
        rows, batch = self.codec.rows(obs)
        taken = None if actions is None else self.codec.actions.encode(actions, batch)
        return self.native.values(rows, taken).reshape(batch) / self.reward_scale()
