"""One episode as a GIF, drawn by Gymnasium's renderer."""

import math
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium

from pgcore._base.extras import require
from pgcore._base.files import atomic_write
from pgcore.env_ids import LIBRARY_SUFFIXES
from pgcore.envs import is_built_in
from pgcore.envs.gym.generators import Generators
from pgcore.envs.gym.masks import current_mask
from pgcore.envs.gym.source import id_source
from pgcore.model.policy import Policy

MAX_FRAMES = 1000
_MAX_FPS = 50  # viewers slow a faster GIF down


def record(
    policy: Policy,
    env_id: str,
    env_kwargs: Mapping[str, Any],
    path: Path,
    deterministic: bool,
    seed: int,
    max_episode_steps: int | None,
) -> int:
    """Writes the GIF and returns how many frames were drawn."""
    only_built_in = is_built_in(env_id, env_kwargs) and env_id not in gymnasium.registry
    if only_built_in or env_id.endswith(LIBRARY_SUFFIXES):
        raise ValueError(f"{env_id} has no Gymnasium renderer, so it cannot be recorded")
    # Frames are drawn off screen, so neither a display nor a sound card is needed.
    for name, value in (
        ("SDL_VIDEODRIVER", "dummy"),
        ("SDL_AUDIODRIVER", "dummy"),
        ("PYGAME_HIDE_SUPPORT_PROMPT", "1"),
    ):
        os.environ.setdefault(name, value)
    image = require("PIL.Image", extra="gif")
    require("pygame", extra="gif")
    source = id_source(env_id, {**env_kwargs, "render_mode": "rgb_array"}, async_envs=False)
    envs: Any = source.vectorize(1, seed, max_episode_steps)
    with closing(envs), Generators(seed):
        (env,) = envs.envs
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise ValueError(f"{env_id} has no 'rgb_array' render mode, so it cannot be recorded")
        fps = env.metadata.get("render_fps") or 30
        stride = math.ceil(fps / _MAX_FPS)
        frames: list[Any] = []
        for step in _play(policy, env, deterministic, seed):
            if len(frames) == MAX_FRAMES:
                warnings.warn(f"the GIF stops at its limit of {MAX_FRAMES} frames", stacklevel=1)
                break
            if step % stride == 0:
                frames.append(
                    image.fromarray(env.render()).quantize(method=image.Quantize.FASTOCTREE)
                )
    with atomic_write(path) as file:
        duration = round(1000 * stride / fps)
        frames[0].save(
            file, "GIF", save_all=True, append_images=frames[1:], duration=duration, loop=0
        )
    return len(frames)


def _play(
    policy: Policy, env: gymnasium.Env[Any, Any], deterministic: bool, seed: int
) -> Iterator[int]:
    """Yields the step count at each state of one episode, the last included."""
    obs, info = env.reset(seed=seed)
    step, ended = 0, False
    yield step
    while not ended:
        mask = current_mask(policy.codec, env, obs, info)
        obs, _, terminated, truncated, info = env.step(policy.act(obs, deterministic, mask=mask))
        step, ended = step + 1, terminated or truncated
        yield step
