"""Starting a new run from a trained policy."""

from typing import Any

import numpy as np

from pgcore.checkpoint.archive import Archive
from pgcore.config import Config
from pgcore.model.saving import saved_spec
from pgcore.model.spec import ARCHITECTURE, CRITIC, POLICY, Floats
from pgcore.training.methods.base import Method


class Start:
    """What `init=` gives a new run: the policy, its critics, its statistics and reward scale."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self.spec = saved_spec(archive, with_critics=True)

    def _has_counted(self, key: str) -> bool:
        return bool(self._archive.take(key, np.float64, (1,))[0])

    def fit(self, config: Config) -> Config:
        """`config` with the saved architecture. A setting that contradicts it is an error."""
        spec, stated = self.spec, config.stated
        needed: dict[str, Any] = {name: getattr(spec, name) for name in ARCHITECTURE}
        # Statistics that began now would change what the weights mean.
        if spec.codec.obs.dense and not self._has_counted("policy/obs_count"):
            needed["normalize_obs"] = False
        if spec.critics and config.uses_critic:
            hidden = spec.critics.get(CRITIC, spec.hidden)
            needed["critic_hidden"] = None if hidden == spec.hidden else hidden
            # A shared trunk can be copied for each network, but two cannot become one.
            if hasattr(config, "shared_trunk") and not (
                spec.shared_trunk and "shared_trunk" in config.model_fields_set
            ):
                needed["shared_trunk"] = spec.shared_trunk
            # A critic can learn new units, if it is asked to.
            if "scale_rewards" not in stated and not self._has_counted("estimator/return_count"):
                needed["scale_rewards"] = False
        for name in sorted(needed.keys() & stated):
            asked = getattr(config, name)
            saved = spec.hidden if needed[name] is None else needed[name]
            if asked not in (None, saved):
                way = ", or give only its policy" * (name in ("critic_hidden", "shared_trunk"))
                raise ValueError(
                    f"{name} is {asked!r}, but init was trained with {saved!r}; leave {name} "
                    f"out{way}"
                )
        return config.replace(**needed).suggesting(needed)

    def _critic_parameters(self, name: str, size: int) -> Floats:
        own = self._archive.arrays[f"{name}/parameters"]
        trunk = self._archive.arrays[f"{POLICY}/parameters"][: size - len(own)]
        return np.concatenate([trunk, own])

    def apply(self, method: Method) -> None:
        archive, estimator = self._archive, method.estimator
        method.policy.take_weights(archive)
        if archive.header.trainer is None:
            return
        blank = {k: a for k, a in estimator.get_state().items() if k.startswith("return_")}
        estimator.set_state(archive.take_like("estimator", blank))
        units = 1.0
        if not getattr(method.config, "scale_rewards", False):
            units = estimator.reward_scale
            estimator.set_state(blank)
        for name, critic in method.setup.critics.items():
            if name in self.spec.critics:
                critic.parameters = self._critic_parameters(name, critic.size)
                critic.scale_outputs(1 / units)  # to raw rewards, if this run has no scale
