"""What can be told from an environment's id, without opening it."""

from typing import Any

import gymnasium

LIBRARY_SUFFIXES = (".so", ".dylib", ".dll")
BUILT_IN = (
    *("CartPole-v0", "CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"),
    *("Pendulum-v1", "ShortCorridor-v0", "AliasedGridworld-v0", "AccessControl-v0"),
    *("FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1", "Taxi-v4"),
    *("Bandit-v0", "ContextualBandit-v0"),
)
# id: (module, time limit). These run in the core if MuJoCo is installed.
MUJOCO = {
    "Ant-v5": ("ant", 1000),
    "HalfCheetah-v5": ("half_cheetah", 1000),
    "Hopper-v5": ("hopper", 1000),
    "Humanoid-v5": ("humanoid", 1000),
    "HumanoidStandup-v5": ("humanoidstandup", 1000),
    "InvertedDoublePendulum-v5": ("inverted_double_pendulum", 1000),
    "InvertedPendulum-v5": ("inverted_pendulum", 1000),
    "Pusher-v5": ("pusher", 100),
    "Reacher-v5": ("reacher", 50),
    "Swimmer-v5": ("swimmer", 1000),
    "Walker2d-v5": ("walker2d", 1000),
}

# id: (class under gymnasium.envs, time limit, arguments), as Gymnasium registers them.
_STOCK: dict[str, tuple[str, int | None, dict[str, Any]]] = {
    "CartPole-v0": ("classic_control.cartpole:CartPoleEnv", 200, {}),
    "CartPole-v1": ("classic_control.cartpole:CartPoleEnv", 500, {}),
    "Acrobot-v1": ("classic_control.acrobot:AcrobotEnv", 500, {}),
    "MountainCar-v0": ("classic_control.mountain_car:MountainCarEnv", 200, {}),
    "MountainCarContinuous-v0": (
        "classic_control.continuous_mountain_car:Continuous_MountainCarEnv",
        999,
        {},
    ),
    "Pendulum-v1": ("classic_control.pendulum:PendulumEnv", 200, {}),
    "FrozenLake-v1": ("toy_text.frozen_lake:FrozenLakeEnv", 100, {"map_name": "4x4"}),
    "FrozenLake8x8-v1": ("toy_text.frozen_lake:FrozenLakeEnv", 200, {"map_name": "8x8"}),
    "CliffWalking-v1": ("toy_text.cliffwalking:CliffWalkingEnv", None, {}),
    "Taxi-v4": ("toy_text.taxi:TaxiEnv", 200, {}),
    "LunarLander-v3": ("box2d.lunar_lander:LunarLander", 1000, {}),
    **{
        env_id: (f"mujoco.{module}_v5:{env_id.removesuffix('-v5')}Env", limit, {})
        for env_id, (module, limit) in MUJOCO.items()
    },
}


def is_stock(env_id: str) -> bool:
    """False if the user has registered or altered the id. It is for those that pgcore knows."""
    spec = gymnasium.registry.get(env_id)
    if spec is None:
        return True
    if env_id not in _STOCK or spec.additional_wrappers:
        return False
    entry_point, limit, kwargs = _STOCK[env_id]
    stock = f"gymnasium.envs.{entry_point}", limit, repr(kwargs)
    return (spec.entry_point, spec.max_episode_steps, repr(spec.kwargs)) == stock


def names_code(env: str) -> bool:
    """Whether opening `env` imports a module or loads a library, which no file may ask for."""
    return ":" in env or env.endswith(LIBRARY_SUFFIXES)
