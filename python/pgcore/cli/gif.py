"""One episode as a GIF, drawn by the environment's own renderer."""

import inspect
import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from pgcore._base.extras import require
from pgcore._base.files import atomic_write
from pgcore.env_ids import LIBRARY_SUFFIXES
from pgcore.envs import is_built_in, make_vec
from pgcore.envs.compiled import CompiledEnv
from pgcore.envs.gym.finding import find, gymnasium_source
from pgcore.envs.gym.generators import Generators
from pgcore.envs.gym.masks import current_mask
from pgcore.envs.gym.source import FactorySource
from pgcore.model.policy import Policy

MAX_FRAMES = 1000
_MAX_FPS = 50  # viewers slow a faster GIF down
_USUAL_FPS = 30

Film = tuple[float, Iterator[Callable[[], Any]]]
"""Steps a second, and for each state of an episode, the last included, a function that draws it."""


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
    source = _drawable(env_id, env_kwargs)
    image = require("PIL.Image", extra="gif")
    film = _compiled_film if isinstance(source, CompiledEnv) else _gymnasium_film
    with film(source, policy, deterministic, seed, max_episode_steps) as (fps, states):
        stride = math.ceil(fps / _MAX_FPS)
        frames: list[Any] = []
        for draw in islice(states, 0, None, stride):
            if len(frames) == MAX_FRAMES:
                warnings.warn(f"the GIF stops at its limit of {MAX_FRAMES} frames", stacklevel=1)
                break
            picture = image.fromarray(_checked_frame(draw()))
            frames.append(picture.quantize(method=image.Quantize.FASTOCTREE))
    with atomic_write(path) as file:
        duration = round(1000 * stride / fps)
        frames[0].save(
            file, "GIF", save_all=True, append_images=frames[1:], duration=duration, loop=0
        )
    return len(frames)


def _checked_frame(frame: Any) -> Any:
    if frame is None:
        raise ValueError("render gave no picture: does the factory pass `render_mode` on?")
    array = np.asarray(frame)
    is_picture = array.size and (array.ndim == 2 or array.shape[2:] in ((3,), (4,)))
    if not (is_picture and array.dtype.kind in "iu" and 0 <= array.min() <= array.max() <= 255):
        raise ValueError(
            "render must return whole numbers from 0 to 255, of shape (height, width, 3), not "
            f"{array.dtype} of shape {array.shape}"
        )
    return array.astype(np.uint8)


def _drawable(env_id: str, env_kwargs: Mapping[str, Any]) -> Any:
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
    found = find(env_id)
    if isinstance(found, EnvSpec) or (
        callable(found) and "render_mode" in inspect.signature(found).parameters
    ):
        env_kwargs = {**env_kwargs, "render_mode": "rgb_array"}
    source = gymnasium_source(env_id, env_kwargs, False)
    if isinstance(source, str):
        return _drawable(source, {})
    if not (isinstance(source, FactorySource) or getattr(source, "render", None)):
        raise ValueError(f"{env_id} has no render function, so it cannot be recorded")
    return source


@contextmanager
def _compiled_film(
    source: Any, policy: Policy, deterministic: bool, seed: int, max_episode_steps: int | None
) -> Iterator[Film]:
    envs: Any = make_vec(source, seed=seed, max_episode_steps=max_episode_steps)

    def play() -> Iterator[Callable[[], Any]]:
        (obs, info), ended = envs.reset(), False
        while True:
            yield lambda: source.render(np.array(envs.state[0]))
            if ended:
                return
            action = policy.act(obs, deterministic, mask=info.get("action_mask"))
            obs, _, terminated, truncated, info = envs.step(action)
            ended = terminated[0] or truncated[0]

    yield source.steps_a_second, play()


@contextmanager
def _gymnasium_film(
    source: Any, policy: Policy, deterministic: bool, seed: int, max_episode_steps: int | None
) -> Iterator[Film]:
    require("pygame", extra="gif")
    with closing(source.vectorize(1, seed, max_episode_steps)) as envs, Generators(seed):
        (env,) = envs.envs
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            raise ValueError(
                f"{source.named} has no 'rgb_array' render mode, so it cannot be recorded"
            )

        def play() -> Iterator[Callable[[], Any]]:
            (obs, info), ended = env.reset(seed=seed), False
            while True:
                yield env.render
                if ended:
                    return
                mask = current_mask(policy.codec, env, obs, info)
                obs, _, *endings, info = env.step(policy.act(obs, deterministic, mask=mask))
                ended = any(endings)

        yield env.metadata.get("render_fps") or _USUAL_FPS, play()
