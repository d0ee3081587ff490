"""The settings of each algorithm, and what it asks of the core: a file for each."""

from pgcore.config.actor_critic import ActorCritic
from pgcore.config.base import (
    ALGORITHMS,
    FOREIGN_NAMES,
    FUNCTIONS,
    PRIORS,
    Config,
    Objective,
    Situation,
    setting_hint,
)
from pgcore.config.gradient import GradientConfig
from pgcore.config.ppo import PPO
from pgcore.config.reinforce import Reinforce
from pgcore.config.search import Genetic, HillClimbing, SearchConfig
from pgcore.config.trpo import TRPO

ALGORITHMS.update(
    {cls.algo: cls for cls in (Reinforce, ActorCritic, PPO, TRPO, HillClimbing, Genetic)}
)

__all__ = [
    "ALGORITHMS",
    "FOREIGN_NAMES",
    "FUNCTIONS",
    "PPO",
    "PRIORS",
    "TRPO",
    "ActorCritic",
    "Config",
    "Genetic",
    "GradientConfig",
    "HillClimbing",
    "Objective",
    "Reinforce",
    "SearchConfig",
    "Situation",
    "setting_hint",
]
