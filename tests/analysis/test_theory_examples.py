"""The scripts behind the theory page run, and do what they say."""

import re
import runpy

import numpy as np
import pytest
from paths import ROOT

EXAMPLES = ROOT / "examples"


def test_pd_gains_come_close_to_the_riccati_solution(capsys):
    linalg = pytest.importorskip("scipy.linalg")
    runpy.run_path(str(EXAMPLES / "pd_gains.py"), run_name="__main__")
    guess, tuned = np.reshape(re.findall(r"= (\S+)\b", capsys.readouterr().out), (2, 3)).astype(
        float
    )
    a, b = 0.95**0.5 * np.array([[1, 0.2], [0, 1]]), 0.95**0.5 * np.array([[0], [0.2]])
    cost = linalg.solve_discrete_are(a, b, np.diag([1, 0]), [[0.1]])
    best = b.T @ cost @ a / (0.1 + b.T @ cost @ b)
    np.testing.assert_allclose(tuned[:2], best[0], rtol=0.3)
    assert tuned[2] < 0.5 * guess[2]


@pytest.mark.slow
def test_the_script_draws_every_plot_of_the_page(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr("sys.argv", ["theory_plots.py", str(tmp_path), "--effort", "0.01"])
    runpy.run_path(str(EXAMPLES / "theory_plots.py"), run_name="__main__")
    page = (EXAMPLES.parent / "docs" / "theory.md").read_text(encoding="utf-8")
    assert {path.name for path in tmp_path.iterdir()} == set(re.findall(r"images/(.*\.png)", page))
