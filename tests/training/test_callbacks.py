import io

import gymnasium
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pgcore
from pgcore.callbacks import Evaluate, Every, KeepBest, Progress, StopAtReturn, TensorBoard

CONFIG = pgcore.PPO(steps=640, hidden=(4,), num_steps=16, epochs=1, lr=0.05)


def cartpole():
    return gymnasium.make("CartPole-v1")


def train(env="CartPole-v1", callbacks=(), **changes):
    return pgcore.train(env, config=CONFIG, threads=1, callbacks=callbacks, **changes)


@settings(max_examples=40)
@given(st.integers(1, 20), st.integers(0, 50), st.lists(st.integers(1, 30), max_size=10))
def test_every_fires_when_a_multiple_was_passed(period, steps, increments):
    every = Every(period, since=steps)
    for increment in increments:
        passed = any(n % period == 0 for n in range(steps + 1, steps + increment + 1))
        steps += increment
        assert every.due(steps) == passed


@pytest.mark.parametrize("env", ["CartPole-v1", cartpole])
def test_evaluation_leaves_training_as_it_was(env):
    evaluation = Evaluate(every=256, episodes=3)
    watched = train(env, [evaluation])
    np.testing.assert_array_equal(watched.policy.parameters, train(env).policy.parameters)
    assert [steps for steps, _ in evaluation.history] == [256, 512, 640]
    expected = pgcore.evaluate(watched.policy, env, episodes=3)
    np.testing.assert_array_equal(evaluation.history[-1][1].returns, expected.returns)


def test_evaluation_keeps_the_runs_time_limit():
    evaluation = Evaluate(episodes=3)
    train(callbacks=[evaluation], max_episode_steps=2)
    assert evaluation.history[-1][1].mean == 2


@pytest.mark.parametrize(
    "make",
    [
        cartpole,
        lambda: gymnasium.vector.SyncVectorEnv([cartpole] * 2),
        lambda: pgcore.make_vec("CartPole-v1", 2),
    ],
)
def test_the_training_instance_is_never_evaluated_on(make):
    env = make()
    for same in (None, env, *getattr(env, "envs", ())):
        trainer = pgcore.Trainer(env, CONFIG, threads=1)
        with pytest.raises(ValueError, match=r"Evaluate\(env="):
            trainer.train(callbacks=[Evaluate(same)])
        assert trainer.iterations == 1
    evaluation = Evaluate(make(), episodes=2)
    train(env, [evaluation], steps=32)
    assert len(evaluation.history) == 1


def test_a_wrapper_does_not_hide_the_training_instance():
    env = cartpole()
    with pytest.raises(ValueError, match="training environment"):
        train(env, [Evaluate(gymnasium.Wrapper(env))])


def push_left(trainer, metrics):
    trainer.policy.parameters = np.r_[np.zeros(trainer.policy.parameters.size - 2), 50, -50]


def test_the_best_policy_is_kept_across_a_resume(tmp_path):
    path = tmp_path / "best.npz"
    evaluation = Evaluate(every=128, episodes=20)
    trainer = train(callbacks=[KeepBest(path, evaluation), evaluation])
    assert len(evaluation.history) == 5
    best = max(result.mean for _, result in evaluation.history)
    trainer.train(1024, callbacks=[push_left, again := KeepBest(path, Evaluate(every=128))])
    assert max(result.mean for _, result in again.evaluation.history) < best == again.score
    assert pgcore.evaluate(pgcore.Policy.load(path), "CartPole-v1", episodes=20).mean == best


def test_training_stops_at_the_first_evaluation_that_reaches_the_target():
    stop = StopAtReturn(60, Evaluate(every=512))
    trainer = train(callbacks=[stop], steps=200_000, lr=0.01)
    *earlier, (steps, last) = stop.evaluation.history
    assert stop.reached
    assert trainer.steps == steps < 200_000
    assert max(result.mean for _, result in earlier) < 60 <= last.mean


def test_the_library_is_quiet_unless_asked(capfd):
    train()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("seconds", "lines"), [(0, 5), (3600, 2)])
def test_plain_progress_is_rate_limited_and_shows_the_last_step(seconds, lines):
    file = io.StringIO()
    trainer = train(callbacks=[Progress(file, seconds=seconds)])
    shown = file.getvalue().splitlines()
    assert len(shown) == lines
    assert shown[-1].startswith(f"640/640 steps  return {trainer.episode_return:.5g}  ")


def test_a_bar_restores_the_cursor_after_an_early_stop(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    file = Terminal()
    with Progress(file) as progress:
        train(callbacks=[progress, lambda trainer, _: trainer.steps >= 256])
    shown = file.getvalue()
    assert "256/640 steps" in shown
    assert shown.rindex("\x1b[?25h") > shown.rindex("\x1b[?25l")


def test_tensorboard_holds_the_metrics(tmp_path):
    events = pytest.importorskip("tensorboardX.proto.event_pb2")
    seen = {}

    def note(trainer, metrics):
        seen[trainer.steps] = metrics["entropy"]

    train(callbacks=[note, TensorBoard(tmp_path)])
    logged = {}
    for path in tmp_path.iterdir():
        data = path.read_bytes()
        while data:  # a record is its length, a checksum, the event and another checksum
            end = 12 + int.from_bytes(data[:8], "little")
            event, data = events.Event.FromString(data[12:end]), data[end + 4 :]
            for value in event.summary.value:
                if value.tag == "entropy":
                    logged[event.step] = value.simple_value
    assert logged == pytest.approx(seen)


def test_each_callback_reads_its_own_evaluation(tmp_path):
    config = pgcore.Reinforce(hidden=(), num_steps=8, steps=64 * 4, init_probs=(0.6, 0.4), lr=0)
    paying = pgcore.TabularMDP([[[1], [1]]], [[1, 0]], [1], time_limit=100)
    greedy, sampled = Evaluate(every=64, deterministic=True), Evaluate(every=128)
    stop, best = StopAtReturn(90, sampled), KeepBest(tmp_path / "best.npz", sampled)
    trainer = pgcore.train(paying, config=config, callbacks=[greedy, best, stop])
    assert greedy.history[0][1].mean == 100
    assert trainer.iterations == 4 and not stop.reached
    assert best.score == sampled.history[0][1].mean < 70


@pytest.mark.parametrize("place", [0, 1, 2])
def test_scores_under_different_params_are_never_compared(place, tmp_path):
    def reset(state, obs, params, rng):
        pass

    def step(state, action, obs, params, rng):
        return params[0] + action, True

    def harden(trainer, metrics):
        env.params[0] -= 10

    two = gymnasium.spaces.Discrete(2)
    env = pgcore.compiled.numba_env(
        reset, step, state_size=0, observation_space=two, action_space=two, params=[0]
    )
    evaluation = Evaluate(every=1, episodes=1000)
    callbacks = [evaluation, KeepBest(tmp_path / "best.npz", evaluation)]
    callbacks.insert(place, harden)
    config = pgcore.Reinforce(hidden=(), episodes=64, steps=64 * 5, lr=0.2)
    trainer = pgcore.train(env, config=config, callbacks=callbacks)
    kept = pgcore.Policy.load(tmp_path / "best.npz")
    np.testing.assert_array_equal(kept.parameters, trainer.policy.parameters)
