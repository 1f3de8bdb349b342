import json

import guide
import pytest
from claude_mock import serve

from farl_jax import load_task
from farl_jax.cli.main import run
from farl_jax.tasks.rollouts import random_rollouts

GOAL = 'Touch it. """\nraise SystemExit # l\'été'
CODE = """import jax.numpy as jnp

def score(step):
    return -jnp.linalg.norm(step.next_obs.tip - step.next_obs.target)

def near(step):
    return score(step) > -0.2
"""
EVALUATOR = {"outcome": "nearness", "total": "mean", "code": CODE, "milestones": [{"function": "near", "meaning": "'"}]}
MODEL = {"seconds": 1, "control_hz": 10, "control": "torque", "strength": 1, "keyframe": "", "observed": []}
MODEL |= {"reward_only": ["target"], "randomise": [{"name": "elbow.qpos", "low": [0.5], "high": [1.5]}]}


def test_a_draft_is_repaired_and_written_as_a_task_that_loads(tmp_path, monkeypatch):
    guide.files(tmp_path)
    (tmp_path / "tasks").mkdir()
    faults = [{"code": "import os\n" + CODE}, {"control": "model"}, {"code": CODE.replace(".tip", ".tpi")}, {}]
    bodies = serve(monkeypatch, *(json.dumps(EVALUATOR | MODEL | fault) for fault in faults))
    out = tmp_path / "tasks/touch.py"
    arguments = [f"model={tmp_path / 'arm.xml'}", f"goal={GOAL}", f"out={out}", "llm=anthropic", "llm.repairs=3"]
    assert run("draft", arguments) == 0
    for body, cause in zip(bodies[1:], ["import os", "has no actuator", "Did you mean tip?"], strict=True):
        assert cause in body["messages"][0]["content"].split("It was refused")[1]
    assert "| elbow_angle |" in bodies[0]["system"][0]["text"]
    task = load_task(out)
    assert task.definition.goal.startswith(GOAL) and task.definition.milestones == {"near": "'"}
    assert (task.definition.horizon, task.interface.size - task.interface.visible) == (10, 3)
    assert (random_rollouts(task, 0, 4).outcome < 0).all()
    assert run("draft", arguments) == 2 and len(bodies) == 4  # nothing is overwritten


@pytest.mark.parametrize(("score", "status"), [("step.next_obs.values_0[0]", 0), ("1.0", 1)])
def test_an_environments_draft_is_written_only_if_it_passes(tmp_path, monkeypatch, capfd, score, status):
    code = f"def score(step):\n    return {score}"
    serve(monkeypatch, json.dumps({"outcome": "furthest", "total": "max", "code": code, "milestones": []}))
    out = tmp_path / "far.py"
    assert (
        run("draft", ["env=gymnasium:CartPole-v1", "goal=Go", f"out={out}", "llm=anthropic", "llm.repairs=0"]) == status
    )
    if status:
        assert not out.exists() and "tells nothing apart" in capfd.readouterr().out
    else:
        assert (load_task(out).definition.total, load_task(out).definition.goal) == ("max", "Go")
