"""Dict observations, named numbers, pictures and `module:make`."""

import pickle

import maze
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image

import pgcore
from pgcore.compiled import EnvFailure, numba_env

SMALL = "--hidden 4 --num-envs 2 --num-steps 16 --epochs 1 --eval-episodes 3"


@pytest.fixture
def env():
    return maze.make()


def test_each_key_is_a_view_of_its_part(env):
    batch = pgcore.rollout(pgcore.Policy.for_env(env), env, episodes=20, seed=0)
    before, after = batch.obs, batch.next_obs
    valid, (grid, calls) = batch.valid, after["more"]
    assert set(batch.actions[valid].tolist()) == {0, 2}
    assert (batch.masks[valid] == [True, False, True]).all()
    assert ((after["cell"] - before["cell"])[valid] == batch.actions[valid] - 1).all()
    assert (grid[valid][:, 1, 0] == after["cell"][valid]).all()
    assert (grid[valid][:, 1, 1] == calls[valid] - 1).all()
    assert not grid[valid][:, 0].any()
    assert set(after["cell"][batch.terminated].tolist()) == {-3, 3}


@pytest.mark.parametrize(
    ("params", "cause"),
    [([0, 1], "reset failed: ValueError: cannot assign"), ([2, 0], "info failed: ZeroDivision")],
)
def test_a_mistake_at_run_time_is_an_error(env, params, cause):
    policy = pgcore.Policy.for_env(env)
    env.params = params
    with pytest.raises(EnvFailure, match=cause):
        pgcore.evaluate(policy, env)


def test_named_numbers_are_those_of_the_final_state(env):
    trainer = pgcore.Trainer(pickle.loads(pickle.dumps(env)), pgcore.PPO(num_envs=33, hidden=()))
    metrics = trainer.step()
    batch = trainer.method.collector.batch()
    cells = env.codec.obs.decode(batch["next_obs"])["cell"]
    at_goal = ((batch["flags"] & 1 > 0) & ((cells == 3) | (batch["actions"][..., 0] == 2))).sum()
    assert metrics["success_rate"] == at_goal / metrics["episodes"] > 0
    assert metrics["info/moves"] == metrics["episode_length"]
    result = pgcore.evaluate(trainer.policy, env, 150, num_envs=70)
    assert result.info["info/moves"].tolist() == result.lengths.tolist()
    searched = pgcore.Trainer(env, pgcore.Genetic(population=1100, episodes=1, hidden=())).step()
    assert searched["info/moves"] == searched["episode_length"]


def test_stepping_by_hand_gives_them_in_gymnasiums_form(env):
    envs = pgcore.make_vec(env, 2)
    envs.reset(seed=0)
    envs.state = [[2, 4], [0, 0]]
    info = envs.step([2, 2])[4]
    assert (info["_moves"].tolist(), info["moves"][0], info["is_success"][0]) == ([1, 0], 5, 1)
    assert "moves" not in envs.step([2, 0])[4]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"info": ["moves"]}, "info must be a dict"),
        ({"info": {1: maze.moves}}, "must be strings"),
        (
            {"info": {"a": maze.render}},
            r"info\['a'\] must be a plain function of \(state, params\)",
        ),
        ({"info": {"action_mask": maze.moves}}, "the mask's name"),
        ({"render": maze.moves}, "render must be a function"),
        ({"action_mask": maze.show}, "leave action_mask out"),
        ({"action_space": spaces.Discrete(2)}, "has 2 flags"),
        ({"observation_space": spaces.Dict(cel=spaces.Discrete(9))}, "obs has no key 'cell'"),
    ],
)
def test_a_mistake_is_refused_at_once(settings, cause):
    usual = {"observation_space": maze.OBSERVATIONS, "action_space": spaces.Discrete(3)}
    with pytest.raises((TypeError, ValueError), match=cause):
        numba_env(maze.reset, maze.step, state_size=2, **usual | settings)


def test_a_factory_on_the_command_line(pg):
    train = f"train maze:make {SMALL} --env-kwargs limit=4 --threads 1"
    assert "success_rate" in pg(f"{train} --steps 128 --out whole")
    pg(f"{train} --steps 64 --out parts --keep-best")
    assert "give the environment again" in pg("train --resume parts --steps 128", status=1)
    pg("train --resume parts --steps 128 --env maze:make")
    whole, parts = (pgcore.Policy.load(f"{run}/checkpoint.npz") for run in ("whole", "parts"))
    np.testing.assert_array_equal(whole.parameters, parts.parameters)
    printed = pg("eval whole --env maze:make --env-kwargs limit=1 --gif one.gif")
    assert "info/moves 1\n" in printed
    with Image.open("one.gif") as film:
        assert (film.n_frames, film.size) == (2, (9, 8))
    assert "did you mean 'make'" in pg("train maze:mak", status=1).lower()


@pytest.mark.slow
def test_a_factory_in_a_comparison(pg):
    assert "success_rate" in pg(f"compare maze:make {SMALL} --steps 64 --seeds 3")


def test_a_factory_may_return_any_kind_of_environment(env):
    for made in ("Taxi-v4", "Blackjack-v1", env, pgcore.make_vec(env, 2)):
        assert pgcore.train(lambda made=made: made, steps=1, hidden=(), threads=1).steps > 0
