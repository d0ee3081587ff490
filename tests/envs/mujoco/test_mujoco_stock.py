"""The eleven native tasks, against Gymnasium's own."""

import pickle
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from scipy import stats

import pgcore
from pgcore.env_ids import MUJOCO
from pgcore.envs import resolve

mujoco = pytest.importorskip("mujoco")

ASSETS = Path(str(files("gymnasium") / "envs/mujoco/assets"))
SMALL = {"num_envs": 5, "num_steps": 24, "hidden": (8,), "epochs": 1}
EVERYWHERE = {"exclude_current_positions_from_observation": False, "ctrl_cost_weight": 0.3}
MOVING = EVERYWHERE | {"forward_reward_weight": 2.5, "reset_noise_scale": 0.02, "frame_skip": 3}
HEALTH = {"healthy_reward": 0.25, "terminate_when_unhealthy": False}
ARM = {"reward_dist_weight": 2, "reward_control_weight": 0.3}
ARGUMENTS = {
    "Ant-v5": MOVING
    | HEALTH
    | {"main_body": "aux_1", "contact_force_range": (-0.5, 2), "healthy_z_range": [0.5, 0.7]},
    "HalfCheetah-v5": MOVING,
    "Hopper-v5": MOVING | HEALTH | {"healthy_state_range": (-3, 3), "healthy_z_range": (1, 2)},
    "Humanoid-v5": MOVING
    | HEALTH
    | {"include_cvel_in_observation": False, "contact_cost_range": (0.01, 0.05)},
    "HumanoidStandup-v5": EVERYWHERE
    | {"include_cfrc_ext_in_observation": False, "impact_cost_weight": 1e-5},
    "InvertedDoublePendulum-v5": {"healthy_reward": 3, "reset_noise_scale": 0.01},
    "InvertedPendulum-v5": {"frame_skip": 1},
    "Pusher-v5": ARM | {"reward_near_weight": 3},
    "Reacher-v5": ARM,
    "Swimmer-v5": MOVING,
    "Walker2d-v5": MOVING | {"healthy_angle_range": (-0.1, 0.3), "xml_file": "walker2d.xml"},
}


def assert_same_info(ours, theirs):
    numbers = {key: value for key, value in theirs.items() if np.ndim(value) == 0}
    own = {key: value[0] for key, value in ours.items() if key[0] != "_"}
    assert own.pop("blew_up") == 0
    assert own == pytest.approx(numbers, rel=1e-6, abs=1e-6)


def assert_same_episode(ours, theirs, seed):
    """Under one stream of actions. The tasks are chaotic, so the physics must agree to the bit."""
    _, their_info = theirs.reset(seed=seed)
    data, info = theirs.unwrapped.data, ours.reset()[1]
    assert {key for key in info if key[0] != "_"} - {"blew_up"} <= their_info.keys()
    state = ours.state.copy()
    state[0, 1 : 1 + len(data.qpos) + len(data.qvel)] = np.r_[data.qpos, data.qvel]
    ours.state = state
    theirs.action_space.seed(seed)
    ended = False
    while not ended:
        action = theirs.action_space.sample()
        obs, reward, *flags, info = ours.step([action])
        their_obs, their_reward, *their_flags, their_info = theirs.step(action)
        np.testing.assert_allclose(obs[0], their_obs, rtol=1e-7, atol=1e-12)
        assert reward[0] == pytest.approx(their_reward, rel=1e-6, abs=1e-6)
        assert [flag[0] for flag in flags] == their_flags
        assert_same_info(info, their_info)
        ended = any(their_flags)


@pytest.mark.parametrize("env_id", MUJOCO)
@pytest.mark.parametrize("changed", [False, True])
def test_whole_episodes_agree(env_id, changed):
    kwargs = ARGUMENTS[env_id] | {"max_episode_steps": 150} if changed else {}
    ours, theirs = pgcore.make_vec(env_id, **kwargs), gymnasium.make(env_id, **kwargs)
    assert ours.source.native
    assert ours.single_observation_space == theirs.observation_space
    assert ours.single_action_space == theirs.action_space
    for seed in range(1 if "Standup" in env_id else 2):
        assert_same_episode(ours, theirs, seed)


@pytest.mark.parametrize("env_id", MUJOCO)
def test_episodes_start_alike(env_id):
    theirs = gymnasium.make(env_id)
    expected = np.float32([theirs.reset(seed=seed)[0] for seed in range(600)])
    found = pgcore.make_vec(env_id, 600).reset(seed=0)[0]
    varies = np.ptp(expected, axis=0) > 1e-6
    np.testing.assert_allclose(found[:, ~varies], expected[:, ~varies], atol=1e-5)
    test = stats.ks_2samp(found[:, varies], expected[:, varies], method="asymp")
    assert test.pvalue.min() > 1e-5
    np.testing.assert_allclose(found.std(0)[varies], expected.std(0)[varies], rtol=0.35)


def test_a_native_policy_scores_in_gymnasiums_own():
    policy = pgcore.train("InvertedPendulum-v5", steps=40_000).policy
    env = gymnasium.make("InvertedPendulum-v5")
    assert pgcore.evaluate(policy, env, 2, deterministic=True).mean == 1000


@pytest.mark.parametrize("env_id", ["Hopper-v5", "Ant-v5", "Reacher-v5"])
def test_the_same_bits_on_any_threads_and_after_a_resume(env_id, tmp_path):
    def trained(threads, steps):
        return pgcore.Trainer(env_id, pgcore.PPO(**SMALL), threads=threads).train(steps)

    trained(2, 240).save(tmp_path / "run.npz")
    resumed = pgcore.Trainer.load(tmp_path / "run.npz", threads=3).train(480)
    expected = trained(1, 480).archive().arrays
    for other in (resumed, trained(4, 480)):
        np.testing.assert_equal(other.archive().arrays, expected)


def test_search_and_a_pickled_copy():
    source = pickle.loads(pickle.dumps(resolve("Reacher-v5", {"reward_control_weight": 0})))
    metrics = pgcore.Trainer(source, pgcore.Genetic(population=5, episodes=2, hidden=())).step()
    assert metrics["info/reward_ctrl"] == 0 > metrics["info/reward_dist"]


def route_of(env_id, **settings):
    with pytest.warns(UserWarning, match="runs in Python, as Gymnasium's own class") as said:
        trainer = pgcore.Trainer(env_id, pgcore.PPO(**SMALL | settings), threads=1)
    with closing(trainer):
        assert trainer.step()["steps"] == 120
    return str(said[0].message)


def test_what_gymnasiums_own_class_runs(monkeypatch):
    assert "only that takes width" in route_of("Hopper-v5", env_kwargs={"width": 64})
    with monkeypatch.context() as patch:
        patch.setattr(type(gymnasium.make("Hopper-v5").unwrapped), "is_healthy", True)
        assert "its is_healthy has been replaced" in route_of("Hopper-v5")
    with monkeypatch.context() as patch:
        patch.setattr(
            "gymnasium.envs.mujoco.hopper_v5.np", SimpleNamespace(**vars(np) | {"square": abs})
        )
        assert "plays differently" in route_of("Hopper-v5")
    with monkeypatch.context() as patch:
        patch.setattr(mujoco, "mj_version", lambda: 3_016_000)
        assert "natively from 3.17" in route_of("Hopper-v5")
    monkeypatch.setattr(gymnasium.spec("Hopper-v5"), "max_episode_steps", 9)
    assert "registered anew" in route_of("Hopper-v5")


def test_odd_arguments():
    assert resolve("Hopper-v5", {"disable_env_checker": True, "render_mode": None}).native
    assert not resolve("Hopper-v5", {"terminate_when_unhealthy": None}).native
    with pytest.raises(ValueError, match="frame_skip"):
        resolve("Hopper-v5", {"frame_skip": -1})


def test_the_command_line_says_which_route(pg):
    train = "train Reacher-v5 --steps 1 --num-steps 8 --eval-episodes 1 --threads 1"
    assert "it runs natively, on MuJoCo" in pg(f"{train} --out run")
    assert "info/reward_dist" in pg("eval run --episodes 1")
    assert "because async_envs asks for that" in pg(f"{train} --async-envs")
    assert "does not exist" in pg(f"{train} --env-kwargs xml_file=./none.xml", status=1)


def test_compare_takes_either_route():
    configs = {"native": {}, "python": {"async_envs": True}}
    runs = pgcore.compare("Reacher-v5", configs, 1, steps=1, eval_episodes=1, **SMALL).runs
    assert ["info/blew_up" in run.metrics for run in runs if not run.error] == [True, False]


def test_an_unstable_model_leaves_the_statistics_sound(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    text = (ASSETS / "half_cheetah.xml").read_text().replace('timestep="0.01"', 'timestep="0.08"')
    Path("coarse.xml").write_text(text)
    config = pgcore.PPO(env_kwargs={"xml_file": "./coarse.xml"}, num_steps=128, hidden=(8,))
    trainer = pgcore.Trainer("HalfCheetah-v5", config)
    Path("MUJOCO_LOG.TXT").unlink(missing_ok=True)  # of loading the model
    capfd.readouterr()
    with pytest.warns(UserWarning, match="blew up"):
        rows = [trainer.step() for _ in range(3)]
    assert rows[-1]["info/blew_up"] > 0.5
    state = trainer.policy.native.get_state()
    assert max(state["obs_high"].max(), -state["obs_low"].min()) < 300
    assert abs(rows[-1]["episode_return"]) < 1000
    assert [path.name for path in tmp_path.iterdir()] == ["coarse.xml"]
    assert "WARNING" not in "".join(capfd.readouterr())


def test_mujocos_own_timers_run_again_afterwards():
    env = gymnasium.make("Reacher-v5").unwrapped
    pgcore.make_vec("Reacher-v5").reset()
    pgcore.train("Reacher-v5", steps=1, **SMALL)
    mujoco.mj_step(env.model, env.data)
    assert env.data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration > 0
