"""Starting a new run from a trained policy."""

import os
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from pgcore.checkpoint.archive import Archive
from pgcore.checkpoint.policies import ARCHITECTURE, archive_policy, checked_codec, restore_weights
from pgcore.checkpoint.trainers import archive_trainer, check_critics, critics_of
from pgcore.config import Config, GradientConfig
from pgcore.policy import Policy
from pgcore.presets import DEFAULT_ALGORITHM, config_class

if TYPE_CHECKING:
    from pgcore.trainer import Trainer

Init: TypeAlias = "str | os.PathLike[str] | Policy | Trainer | Start"


def _archive_of(init: Init) -> Archive:
    from pgcore.trainer import Trainer

    if isinstance(init, Start):
        return init._archive
    if isinstance(init, Policy):
        return archive_policy(init)
    if isinstance(init, Trainer):
        with init._lock:
            return archive_trainer(init)
    if isinstance(init, str | os.PathLike):
        return Archive.load(init)
    raise TypeError(f"init must be a path, a Policy or a Trainer, not {type(init).__name__}")


class Start:
    """A copy of what `init=` takes: the policy, its critics, its statistics and reward scale."""

    def __init__(self, init: Init) -> None:
        self._archive = archive = _archive_of(init)
        self.codec = checked_codec(archive)
        check_critics(archive, self.codec)
        self._critics = archive.header.trainer.critics if archive.header.trainer else {}

    def _has_counted(self, key: str) -> bool:
        return bool(self._archive.take(key, np.float64, (1,))[0])

    def settings(self, algo: str | None = None) -> dict[str, Any]:
        """The layer of settings that goes over a preset, and under the user's own."""
        policy = self._archive.header.policy
        settings = {name: getattr(policy, name) for name in ARCHITECTURE}
        # Statistics that began now would change what the weights mean.
        if self.codec.obs.dense and not self._has_counted("policy/obs_count"):
            settings["normalize_obs"] = False
        if self._critics and issubclass(config_class(algo or DEFAULT_ALGORITHM), GradientConfig):
            hidden = self._critics.get("critic", policy.hidden)
            settings["critic_hidden"] = None if hidden == policy.hidden else hidden
            if not self._has_counted("estimator/return_count"):
                settings["scale_rewards"] = False
        return settings

    def fit(self, config: Config) -> Config:
        """`config` with the saved architecture. A setting that contradicts it is an error."""
        needed = self.settings(config.algo)
        if "scale_rewards" in config.model_fields_set:  # a critic can learn new units
            needed.pop("scale_rewards", None)
        if not config.uses_critic:
            needed.pop("critic_hidden", None)
            needed.pop("scale_rewards", None)
        for name in sorted(needed.keys() & config.model_fields_set):
            asked = getattr(config, name)
            saved = needed["hidden"] if needed[name] is None else needed[name]
            if asked not in (None, saved):
                raise ValueError(
                    f"{name} is {asked!r}, but init was trained with {saved!r}; leave {name} out"
                )
        # Not the user's, so passed over where the run has no use for them.
        return config.replace(**needed).suggesting(self.settings(config.algo))

    def apply(self, trainer: "Trainer") -> None:
        archive, estimator = self._archive, trainer.method.estimator
        restore_weights(archive, trainer.policy)
        if archive.header.trainer is None:
            return
        blank = {k: a for k, a in estimator.get_state().items() if k.startswith("return_")}
        estimator.set_state(archive.take_like("estimator", blank))
        units = 1.0
        if not getattr(trainer.config, "scale_rewards", False):
            units = estimator.reward_scale
            estimator.set_state(blank)
        for name, critic in critics_of(trainer).items():
            if name in self._critics:
                size = critic.native.size
                critic.parameters = archive.take(f"{name}/parameters", np.float32, (size,))
                critic.scale_outputs(1 / units)  # to raw rewards, if this run has no scale
