"""A lock that pays only for its whole code, learnt one digit at a time."""

from contextlib import closing
from typing import Any

import gymnasium

import pgcore

CODE = (2, 0, 3, 3, 1, 0, 2, 1, 3, 0, 1, 2)


class Lock(gymnasium.Env[int, int]):
    """A wrong digit ends the episode. Chance opens all twelve once in 17 million tries."""

    observation_space = gymnasium.spaces.Discrete(len(CODE) + 1)
    action_space = gymnasium.spaces.Discrete(4)
    level = len(CODE)

    def set_level(self, level: int) -> None:
        """Episodes start this many digits from the end."""
        self.level = level

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.place = len(CODE) - self.level
        return self.place, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        right = action == CODE[self.place]
        self.place += int(right)
        opened = self.place == len(CODE)
        info = {"is_success": opened, "level": self.level}
        return self.place, float(opened), opened or not right, False, info


def raise_level(trainer: pgcore.Trainer, metrics: dict[str, float]) -> None:
    level = trainer.call_envs("level")[0]
    if metrics["success_rate"] > 0.8 and level < len(CODE):
        trainer.call_envs("set_level", level + 1)


def success_rate(curriculum: bool, async_envs: bool = False) -> float:
    config = pgcore.PPO(steps=60_000, num_steps=64, hidden=(), lr=0.03, async_envs=async_envs)
    with closing(pgcore.Trainer(Lock, config)) as trainer:
        if curriculum:
            trainer.call_envs("set_level", 1)
        trainer.train(callbacks=[raise_level] if curriculum else [])
    return pgcore.evaluate(trainer.policy, Lock, deterministic=True).success_rate


if __name__ == "__main__":
    print(f"without a curriculum: {success_rate(False):.0%}")
    print(f"with one, in workers: {success_rate(True, async_envs=True):.0%}")
