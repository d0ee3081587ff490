"""The example of a training loop of one's own."""

import runpy

from paths import ROOT

import pgcore


def test_the_example_of_ones_own_loop_learns(capsys):
    example = runpy.run_path(str(ROOT / "examples" / "own_loop.py"))
    assert "Evaluation(mean=" in capsys.readouterr().out
    assert pgcore.evaluate(example["policy"], "CartPole-v1", deterministic=True, seed=1).mean > 250
