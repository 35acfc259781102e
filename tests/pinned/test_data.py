"""Reading and simulating."""

import numpy as np
import pandas as pd
import pytest

import kfjax as kf
from tests.pinned.pins import slow, slow_case
from tests.pinned.studies import KNOWN, TRUTH, UCB, awkward, study


def pin_data(pin, data):
    pin("table", data.to_frame())
    pin("labels", {"participants": list(data.participants), "arms": list(data.arms)})
    pin("schedule", data.schedule)
    pin("printed", str(data))


@pytest.mark.parametrize("kind", ["blocks", "two arms", "offered", "contexts"])
def test_read(pin, kind):
    pin_data(pin, awkward(kind))


def test_read_a_schedule(pin):
    pin_data(pin, study().select([2, 5]))


def test_read_a_log(pin, tmp_path):
    (tmp_path / "log.csv").write_text(
        "id,phase,n,key,points\n007,practice,1,left,1\n007,task,1,left,12\n007,task,2,right,-3.5\n"
        "007,task,3,late,\n007,task,5,left,-999\n010,task,1,right,4\n010,task,2,left,7\n"
    )
    columns = {"participant": "id", "trial": "n", "choice": "key", "reward": "points"}
    codes = {"missing": ["late"], "missing_reward": [-999], "gaps": "missed"}
    pin_data(pin, kf.read(tmp_path / "log.csv", where={"phase": "task"}, forced=1, **columns, **codes))


def test_read_offered_arms(pin):
    shown = {"left": list("abcabc"), "right": list("bcacab"), "choice": list("accabb")}
    table = pd.DataFrame({"participant": 1, **shown, "reward": [3, 1, 4, 1, 5, 9]})
    pin_data(pin, kf.read(table, offered=["left", "right"]))


TASKS = {
    "restless": lambda: kf.tasks.restless(trials=20),
    "daw2006": lambda: kf.tasks.daw2006(trials=20),
    "stationary": lambda: kf.tasks.stationary(arms=4, blocks=2),
    "safe_risky": lambda: kf.tasks.safe_risky(blocks=2),
    "horizon": lambda: kf.tasks.horizon(games=4),
    "from_means": lambda: kf.tasks.from_means(np.repeat([[60, 40], [40, 60]], 10, axis=0), noise_variance=16),
    "replay": lambda: kf.tasks.replay(study()),
    "matched": lambda: kf.tasks.matched(awkward("offered")),
}


@pytest.mark.parametrize("task", [name if name == "restless" else slow_case(name) for name in TASKS])
def test_simulate(pin, task):
    params = TRUTH | {"exploration_bonus": np.array([-0.5, 0.5, 1.5])}
    pin_data(pin, kf.simulate(UCB, params, TASKS[task](), seed=3))


@slow
def test_simulate_thompson_with_modifiers(pin):
    model = kf.preset("kf-thompson", lapse=0.2, perseveration=4, bias=kf.per_arm(0, 3, -3, 1)).fix(**KNOWN)
    pin_data(pin, kf.simulate(model, {}, TASKS["restless"](), participants=3, seed=4))


@slow
def test_simulate_a_grid(pin):
    task = kf.tasks.grid(width=3, height=2, blocks=2, trials=6)
    model = kf.preset("gp-ucb", positions=task.positions).fix(
        prior_mean=0, prior_variance=1, noise_variance=0.1
    )
    params = {"length_scale": 1.5, "inverse_temperature": 4, "exploration_bonus": 0.5}
    pin_data(pin, kf.simulate(model, params, task, participants=2, seed=5))
