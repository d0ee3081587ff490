"""MuJoCo natively and by each other route: python -m benchmarks.mujoco_tasks [ID ...]

Every route trains with the same settings, and the routes take turns.
"""

import argparse
import ctypes
import importlib.util
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import Any

import gymnasium
import numpy as np

import pgcore
from benchmarks import simulators
from benchmarks.peers import run_peer
from benchmarks.tables import rate, table
from pgcore._base import core
from pgcore._base.machine import default_threads
from pgcore.env_ids import MUJOCO
from pgcore.envs.mujoco.library import address_of

TARGETED = ("HalfCheetah-v5", "Hopper-v5", "Ant-v5")
OVER_ENVPOOL, OVER_BARE, OWN_HOPPER = 1.6, 1.1, 0.9
CONFIG = pgcore.PPO(
    num_envs=simulators.NUM_ENVS,
    num_steps=simulators.NUM_STEPS,
    minibatch_size=simulators.MINIBATCH_SIZE,
    epochs=simulators.EPOCHS,
)


def _rates(envs: dict[str, tuple[Any, pgcore.PPO]], rounds: int) -> dict[str, float]:
    with ExitStack() as stack:
        trainers = {
            name: stack.enter_context(closing(pgcore.Trainer(*given)))
            for name, given in envs.items()
        }
        rows = [
            {name: trainer.step()["steps_per_second"] for name, trainer in trainers.items()}
            for _ in range(rounds + 1)
        ]
    return {name: statistics.median(row[name] for row in rows[1:]) for name in envs}


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _over_bare_steps(env_id: str, rounds: int) -> float:
    """Collection's time over that of the same `mj_step`s in MuJoCo's own rollout, over the cores.

    Every core replays all the episodes, from their first states and under their controls.
    """
    import mujoco
    from mujoco import rollout

    task: Any = gymnasium.make(env_id).unwrapped
    model, skip, threads = task.model, task.frame_skip, default_threads()
    envs: Any = pgcore.make_vec(env_id, CONFIG.num_envs)
    policy = pgcore.Policy.for_env(env_id)
    actions = pgcore.rollout(policy, envs, simulators.NUM_STEPS, seed=0).actions
    actions = np.clip(actions, task.action_space.low, task.action_space.high)
    size = mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_FULLPHYSICS)
    # Stepped by hand, an environment takes one more call at each ending, to reset.
    envs.reset(seed=0)
    lanes, taken = np.arange(envs.num_envs), np.zeros(envs.num_envs, int)
    starts, ended = [[(0, row[:size])] for row in envs.state], np.zeros(envs.num_envs, bool)
    while (taken < len(actions)).any():
        _, _, terminated, truncated, _ = envs.step(
            actions[np.minimum(taken, len(actions) - 1), lanes]
        )
        for lane in np.flatnonzero(ended & (taken < len(actions))):
            starts[lane].append((taken[lane], envs.state[lane, :size]))
        taken += ~ended
        ended = terminated | truncated
    stretches = [
        (state[None], np.repeat(actions[None, first:end, lane], skip, axis=1).astype(np.float64))
        for lane, own in enumerate(starts)
        for (first, state), (end, _) in zip(own, [*own[1:], (len(actions), None)], strict=True)
    ]
    spec = mujoco.mjtState.mjSTATE_CTRL.value
    copies = [mujoco.MjData(model) for _ in range(threads)]
    plan = core.Plan(steps=simulators.NUM_STEPS, time_limit=envs.time_limit)
    clock = ctypes.c_void_p.from_address(address_of("mjcb_time"))

    def replay(data: Any) -> None:
        with rollout.Rollout(nthread=0) as runner:
            for state, controls in stretches:
                options = {"control_spec": spec, "skip_checks": True, "nstep": controls.shape[1]}
                runner.rollout([model], [data], state, controls, **options)

    def bare() -> None:
        installed, clock.value = clock.value, None  # the profiling clock, which pgcore pauses too
        list(pool.map(replay, copies))
        clock.value = installed

    def collect() -> None:
        envs.collector.seed(0, 0)
        envs.collector.collect(policy.native, plan)

    with ThreadPoolExecutor(threads) as pool:
        ratios = [_seconds(collect) / (_seconds(bare) / threads) for _ in range(rounds)]
    return statistics.median(ratios)


def _row(env_id: str, rounds: int, peers: bool) -> list[str]:
    import envpool

    routes = {
        "native": (env_id, CONFIG),
        "workers": (env_id, CONFIG.replace(async_envs=True)),
        "envpool": (envpool.make_gymnasium(env_id, num_envs=CONFIG.num_envs, seed=0), CONFIG),
    }
    rates = _rates(routes, rounds)
    lead, bare = rates["native"] / rates["envpool"], _over_bare_steps(env_id, rounds)
    cells = [f"{lead:.2f}x", f"{bare:.2f}x"]
    theirs = "-"
    if env_id in TARGETED:
        met = lead >= OVER_ENVPOOL, bare <= OVER_BARE
        cells = [f"{c}: {'met' if ok else 'missed'}" for c, ok in zip(cells, met, strict=True)]
        if peers and importlib.util.find_spec("stable_baselines3"):
            runs = [run_peer("sb3", env_id, cores=cores) for cores in {1, default_threads()}]
            theirs = rate(max(run["steps_per_second"] for run in runs))
    return [env_id, *map(rate, rates.values()), theirs, *cells]


def _own_hopper(rounds: int) -> str:
    from examples import hopper

    rates = _rates({"own": (hopper.make(), CONFIG), "stock": ("Hopper-v5", CONFIG)}, rounds)
    share = rates["own"] / rates["stock"]
    return (
        f"Hopper written for `mujoco_env` runs at {share:.0%} of the built-in one's speed; the "
        f"target is {OWN_HOPPER:.0%}."
    )


def report(ids: Sequence[str] = (), rounds: int = 11, peers: bool = True) -> str:
    header = ["Task", "Native", "In workers", "On EnvPool", "SB3"]
    header += [f"Over EnvPool ({OVER_ENVPOOL}x)", f"Over bare steps ({OVER_BARE}x)"]
    rows = [_row(env_id, rounds, peers) for env_id in ids or dict.fromkeys([*TARGETED, *MUJOCO])]
    return f"{table(header, rows)}\n\n{_own_hopper(2 * rounds)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ids", nargs="*", help="by default all eleven")
    parser.add_argument("--rounds", type=int, default=11, help="iterations of each route")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    print(report(**vars(parser.parse_args())))
