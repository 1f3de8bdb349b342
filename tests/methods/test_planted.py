"""Whole searches with real training, on tasks in which one case has been planted."""

import json
import re
import shutil

import numpy as np
import planted
import pytest
from claude_mock import designs, hypotheses, serve

import farl_jax

FURTHER = "reward = lambda step: {'further': step.next_obs.cell - step.obs.cell, 'digging': %g * (step.action == 3)}"


def test_a_farmable_reward_is_diagnosed_tested_against_its_control_and_replaced(tmp_path):
    rungs = [{"steps": 8192, "proposed": 1, "seeds": 2}, {"steps": 12_288, "promoted": 1, "tests": 1, "seeds": 2}]
    start = planted.program_files(tmp_path, farmable=FURTHER % 2)
    keys = planted.search_keys(planted.corridor_file(tmp_path, "5, False"), rungs, start=start, out=tmp_path / "run")
    result = farl_jax.search(**keys)
    found, (test,) = result.hypotheses[0], result.hypotheses[0]["tests"]
    assert (found["state"], found["axis"]) == ("supported", "reward") and "digging can be farmed" in found["claim"]
    assert (test["seeds"], test["reference"], test["treatment"]) == ((0, 1), (0, 0), (1, 1))
    assert (found["reference"], found["treatment"]) == (result.designs[0]["id"], result.champion["id"])
    assert (result.champion["weights"], result.outcome["mean"]) == ({"digging": 0}, 1)


@pytest.mark.long
def test_a_slow_starter_that_top_third_halving_drops_is_kept_and_wins(tmp_path):
    """Eight designs learn at once to quit. Both methods take three of the nine to the second rung."""
    quitters = {f"quits{i}": f"reward = lambda step: -{i}" for i in range(1, 9)}
    start = planted.program_files(tmp_path, **quitters, slow=FURTHER % 0)
    rungs = [{"steps": 4096, "proposed": 9}, {"steps": 20_480, "promoted": 3}]
    keys = planted.search_keys(planted.corridor_file(tmp_path, "6, True"), rungs, start=start)
    keys["budget.restart"] = True  # the first rung's learning rate then falls before the slow design has learned
    full, halving = (farl_jax.search(**keys, method=name, out=tmp_path / name) for name in ("farl", "farl_a3"))
    slow = full.designs[8]
    assert slow["seeds"][0] == 0 < min(row["seeds"][0] for row in full.designs[:8])
    assert [row["purpose"] for row in full.designs[9:] if row["id"] == slow["id"]] == ["potential"]
    assert (full.champion["id"], full.outcome["mean"]) == (slow["id"], 1)
    assert len(halving.designs) == 12 and slow["id"] not in [row["id"] for row in halving.designs[9:]]
    assert halving.outcome["mean"] == pytest.approx(planted.QUITTING)


AT_DOOR = "(step.next_obs.ahead == 4) & (step.next_obs.ahead_state == 0)"
LEAVES = "((step.obs.ahead == 8) & (step.action == 2))"
STAGED = f"""import jax.numpy as jnp
MEMORY = {{"stage": 0}}
stage = lambda step: jnp.maximum(step.memory["stage"], jnp.where({AT_DOOR}, 2, 1 * (step.next_obs.carried == 5)))
remember = lambda step: {{"stage": stage(step)}}
reward = lambda step: 0.25 * (stage(step) - step.memory["stage"]) + {LEAVES}
"""


def relay_search(folder, monkeypatch, program):
    """Test a relay for A2C on `program`. The source is a second design, which opens the door and stays there."""

    def model(prompt):
        if subject := re.search(r"# Subject (\w+)", prompt):
            return hypotheses({"subject": subject[1], "axis": "relay", "change": f"reward = lambda step: {AT_DOOR}"})
        loiters = f"reward = lambda step: 0.01 * (step.obs.carried == 5) + ({AT_DOOR})"
        written = [designs(program, learner="a2c", learning_rate=1.5e-3, entropy_coefficient=0.01), designs(loiters)]
        return json.dumps({"designs": [json.loads(reply)["designs"][0] for reply in written]})

    serve(monkeypatch, model)
    rungs = [
        {"steps": 50_000, "proposed": 2},
        {"steps": 300_000, "promoted": 2, "tests": 1, "seeds": 6, "episodes": 32},
    ]
    keys = planted.search_keys(planted.long_doorkey(folder), rungs, learners=["ppo", "a2c"], llm="anthropic")
    keys |= {"budget.populations": 2, "budget.held_out_episodes": 25, "out": folder / "run"}
    result = farl_jax.search(**keys)
    found, rows = result.hypotheses[0], {row["id"]: row for row in result.designs if row["steps"] == 300_000}
    unassisted, assisted = rows[found["reference"]], rows[found["treatment"]]
    print(f"unassisted {unassisted['seeds']}, with the relay {assisted['seeds']}, held out {result.outcome['seeds']}")
    return result, unassisted, assisted


@pytest.mark.long
def test_a_relay_is_not_supported_where_the_reward_already_pays_for_the_key_and_the_door(tmp_path, monkeypatch):
    result, unassisted, assisted = relay_search(tmp_path, monkeypatch, STAGED)
    assert (unassisted["relay"], assisted["relay"]) == (None, "door")
    assert result.hypotheses[0]["state"] != "supported" and np.mean(unassisted["seeds"]) > 0.9


@pytest.mark.long
def test_a_relay_lifts_success_on_a_long_doorkey_at_equal_total_steps(tmp_path, monkeypatch):
    result, unassisted, assisted = relay_search(tmp_path, monkeypatch, f"reward = lambda step: {LEAVES}")
    found = result.hypotheses[0]
    assert (found["axis"], found["state"], found["reference"]) == ("relay", "supported", result.designs[0]["id"])
    assert (unassisted["relay"], assisted["relay"], result.champion["id"]) == (None, "door", assisted["id"])
    assert np.mean(assisted["seeds"]) > np.mean(unassisted["seeds"]) + 0.3 and result.outcome["mean"] > 0.3
    # The source's steps are among the lanes' own, and one unassisted lane resumes from the first rung.
    assert result.cost["source_steps"] > 0 and result.cost["training_steps"] == 50_176 + 18 * 300_032

    shutil.move(result.out / "champion", tmp_path / "moved")
    task = planted.long_doorkey(tmp_path)
    again = farl_jax.train(task=task, design=tmp_path / "moved", steps=5000, seeds=1, out=tmp_path / "again")
    assert again.champion["id"] == assisted["id"] and again.cost["source_steps"] > 0
