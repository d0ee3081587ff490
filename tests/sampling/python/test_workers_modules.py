"""Whatever a script or a simulator does with a module's state, the default changes no result."""

import importlib
import os
import sys
from contextlib import closing

import pytest
from gym_envs import make_trainer

pytestmark = [pytest.mark.own_workers, pytest.mark.filterwarnings("ignore:most of the time")]

SIMULATOR = """
import collections, dataclasses, itertools, numpy as np, worker_envs
from sim_helper import wind

@dataclasses.dataclass
class Settings:
    pay: float = 1

EASY, HARD, NESTED, SETTINGS = {{"pay": 1}}, {{"pay": 5}}, {{"inner": [1]}}, Settings()
ACTIVE, TABLE, TOTAL, LOG = EASY, np.ones(2), 0, []
Pair = collections.namedtuple("Pair", "a b")
PAIR, ORDERED = Pair(0, 0), collections.OrderedDict(a=0, b=50)
QUEUE, EXTRA = collections.deque(), 0.5
{top}

class Sim(worker_envs.Plain):
    made = 0

    def __init__(self, settings=SETTINGS):
        super().__init__(0.0005)
        self.inner, self.table, self.settings = NESTED["inner"], TABLE, settings
        {made}

    def late(self):
        return 0

    def pay(self):
        {paid}
        self.paid = getattr(self, "paid", 0) + 1
        parts = ACTIVE["pay"] / EASY["pay"], sum(self.inner), self.table[1], self.settings.pay
        parts += PAIR.a, next(iter(ORDERED.values())), len(QUEUE), globals().get("EXTRA", 0)
        return sum(parts) + wind() + (self.late() if self.paid > 45 else 0)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr("pgcore.sampling.python.local.default_threads", lambda: 2)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "sim_helper.py").write_text("SPEED = 0\ndef wind(): return SPEED")

    def run(async_envs, changes=(), top="", made="", paid=""):
        """Each iteration's return, after each of `changes`, and whether workers were used."""
        (tmp_path / "sim.py").write_text(SIMULATOR.format(top=top, made=made, paid=paid))
        importlib.invalidate_caches()
        scope = {name: importlib.import_module(name) for name in ("sim", "sim_helper")}
        options = {"threads": 2, "num_envs": 2, "num_steps": 18, "normalize_obs": False}
        try:
            with closing(make_trainer("sim:Sim", async_envs=async_envs, **options)) as trainer:
                returns = []
                for change in [*changes, "", ""]:
                    exec(change, scope)
                    returns.append(trainer.step()["episode_return"])
                return returns, trainer.reported["info/pid"] != os.getpid()
        finally:
            del sys.modules["sim"], sys.modules["sim_helper"]

    return run


CHANGES = [
    "sim.ACTIVE = sim.HARD; sim.SETTINGS.pay = 2",
    "sim.HARD['pay'] = 7",
    "sim.NESTED['inner'].append(2)",
    "sim.NESTED['inner'] += [1] * 2000",
    "sim.TABLE[1] = 9",
    "sim.SETTINGS.pay = 4",
    "sim_helper.SPEED = 3",
    "sim.ACTIVE = {'pay': 11}",
    "sim.PAIR = sim.Pair(20, 0)",
    "sim.ORDERED.move_to_end('a')",
    "sim.QUEUE = sim.collections.deque([1, 2, 3], 2)",
    "del sim.EXTRA",
    "sim.TABLE = sim.np.zeros(2); sim.NESTED['inner'] = [0]",  # environments hold the old ones
]


def test_a_scripts_changes_reach_workers_as_they_would_here(run):
    alone, _ = run(False, CHANGES)
    assert len(set(alone)) == len(CHANGES) - 1
    assert run(None, CHANGES) == (alone, True)


def test_a_value_that_can_no_longer_follow_is_named(run):
    with pytest.warns(UserWarning, match="QUEUE is now too large"):
        run(None, ["", "sim.QUEUE = [0] * 2000"])


@pytest.mark.parametrize(
    "parts",
    [
        {"top": "RNG = np.random.default_rng(0)", "paid": "return RNG.random()"},
        {"top": "IDS = itertools.count()", "made": "self.id = next(IDS)", "paid": "return self.id"},
        {"paid": "global TOTAL; TOTAL += 1; return TOTAL"},
        {"paid": "LOG.append(1); return len(LOG)"},
        {"made": "Sim.made += 1; self.id = Sim.made", "paid": "return self.id"},
        {"changes": ["sim.Sim.late = lambda self: 100"]},
    ],
)
def test_environments_that_share_state_or_are_patched_stay(run, parts):
    assert run(None, **parts) == run(False, **parts)
