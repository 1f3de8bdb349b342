"""`search` and `train` with objects in place of files."""

import functools
import json
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import manual
import numpy as np
import probes
import pytest

import farl_jax
from farl_jax.learners import PPO
from farl_jax.tasks import Evaluator

TASK = probes.make(discrete=True)


def paying(action):
    def reward(step):
        return {"choice": step.obs.kind[3] * jnp.equal(step.action, action)}

    return reward


def test_the_manuals_example_is_silent_and_leaves_jax_and_the_imports_alone(tmp_path):
    after = """
assert jax.config.values == before, {k: v for k, v in jax.config.values.items() if v != before.get(k)}
assert not {"hydra", "anthropic", "openai"} & set(sys.modules)
assert found.designs[0]["operator"] == "start" and policy([0, 0.1, 0, 0])[0] > 0"""
    # Flax adds options of its own when it is imported.
    before = "import sys, jax, flax.linen\nbefore = dict(jax.config.values)\n"
    (tmp_path / "example.py").write_text(before + manual.blocks("python.md")[0] + after)
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    outcome, *waves = done.stdout.splitlines()
    assert float(outcome) > 0.9 and [line.rpartition(":")[0] for line in waves] == ["best score so far"] * 2


def test_functions_train_and_their_run_loads_in_another_process(tmp_path):
    table = jnp.arange(4.0)
    keys = {"task": TASK, "observation": lambda obs: obs.vector * table, "steps": 2048, "episodes": 40}
    keys |= {"learner": PPO(gamma=0.5), "out": tmp_path, "verbose": False}
    result = farl_jax.train(**keys, reward=[paying(0), paying(2)])
    assert result.designs[0]["seeds"] == [0] and result.champion["id"] == result.designs[1]["id"]
    source = (tmp_path / "champion/reward.py").read_text()
    assert source.startswith("action = 2\nimport jax.numpy as jnp\n\n\ndef reward(step):\n")
    code = "import farl_jax; print(farl_jax.load_policy('champion')([0, 0, 0, 1]))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "2\n"

    # Other objects that compute the same resume the run, and any that differ are refused.
    same = keys | {"task": probes.make(discrete=True), "reward": [paying(0), paying(2)]}
    assert farl_jax.train(**same).designs == result.designs
    stricter = Evaluator("merit", lambda step: step.native_reward * 2)
    for change, key in [({"reward": [paying(0), paying(1)]}, "reward"), ({"evaluator": stricter}, "task_file_hash")]:
        with pytest.raises(farl_jax.UserError, match=f"holds a run with {key}="):
            farl_jax.train(**same | change)


def test_a_task_object_is_identified_by_what_it_computes():
    def digest(task, scale):
        return farl_jax.load_task(task, evaluator=Evaluator("merit", lambda step: scale * step.next_obs[0])).digest

    for make in (lambda: probes.make(discrete=True), lambda: "cartpole"):
        assert digest(make(), 1.0) == digest(make(), 1.0) != digest(make(), 2.0)


def test_a_function_without_source_is_stored_as_its_exported_form(tmp_path):
    names = {}
    exec("def pay(action, step): return step.obs.kind[3] * (step.action == action)", names)
    keys = {"task": TASK, "steps": 2048, "episodes": 40, "verbose": False}
    result = farl_jax.train(**keys, reward=functools.partial(names["pay"], 2), out=tmp_path / "a")
    assert "Python has no source" in (result.out / "champion/reward.py").read_text()
    again = farl_jax.train(**keys, design=result.out, out=tmp_path / "b")
    assert (again.champion, again.outcome) == (result.champion, result.outcome) and result.outcome["mean"] > 0


def test_a_trusted_program_may_loop_and_have_memory(checker, probe_tasks):
    program = types.SimpleNamespace(
        MEMORY={"count": 0},
        remember=lambda step: {"count": step.memory["count"] + 1},
        reward=lambda step: jax.lax.while_loop(lambda n: n < step.memory["count"], lambda n: n + 1, 0),
    )
    own = checker(probe_tasks["discrete"])
    low, _, high = own.check(own.source_of(program, "reward")).terms["total"]
    assert (low, high) == (0, 2)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"reward": lambda step: step.native_reward}, "withheld"),
        ({"reward": lambda step: step.obs[4]}, "out of bounds|out of range"),
        ({"reward": lambda step: jnp.log(step.obs[0])}, "non-finite"),
        ({"reward": lambda step: 1.0 if step.action else 0.0}, "use jnp.where"),
        ({"reward": lambda obs, action: 0.0}, "wrong signature"),
        ({"reward": 3}, "must be a file or a function"),
        ({"task": probes.make}, "task must be a name, a file or a farl_jax.tasks.Task"),
        ({"evaluator": len}, "evaluator must be a file or"),
    ],
)
def test_a_mistake_in_an_object_is_named(tmp_path, keys, message):
    before = dict(jax.config.values)
    with pytest.raises(farl_jax.UserError, match=message):
        farl_jax.train(**{"task": TASK, "out": tmp_path / "run", "verbose": False} | keys)
    assert not list(tmp_path.iterdir()) and jax.config.values == before


def test_a_budget_object_is_checked_and_stored_like_a_file(tmp_path):
    rung = farl_jax.Rung(512, proposed=1)
    with pytest.raises(farl_jax.UserError, match=r"budget\.rungs\.0\.seeds=0 is not valid"):
        farl_jax.search(task=TASK, budget=farl_jax.Budget(512, [farl_jax.Rung(512, seeds=0)]), verbose=False)
    budget = farl_jax.Budget(512, [rung], hyperparameters={"ppo": {"epochs": 2}})
    keys = {"task": TASK, "learners": PPO, "out": tmp_path, "verbose": False}
    result = farl_jax.search(**keys, budget=budget, **{"budget.sensing.chunks": 0})
    assert result.champion["hyperparameters"]["epochs"] == 2 and np.isfinite(result.outcome["mean"])
    assert json.loads((tmp_path / "result.json").read_text())["settings"]["budget"]["ppo"] == {"epochs": 2}
    with pytest.raises(farl_jax.UserError, match="pass that budget again"):
        farl_jax.search(**keys)
