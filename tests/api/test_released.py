"""Programs that were written against a released API keep working. released.json lists that API, and only ever grows."""

import importlib
import inspect
import json
import pkgutil
import runpy
from pathlib import Path

import numpy as np
import pytest

import farl_jax
from farl_jax.bundled import bundled

RELEASED = json.loads(Path(__file__).with_name("released.json").read_text())
PUBLIC = runpy.run_path(bundled("envs").parent / "scripts/api_reference.py")["PUBLIC"]


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_name_keeps_its_parameters_and_members(name):
    value, released = pkgutil.resolve_name(name), RELEASED[name]
    assert [member for member in released["members"] if not hasattr(value, member)] == []
    if not released["parameters"]:
        return
    positional = [text.rstrip("=") for text in released["parameters"] if not text.startswith("*")]
    signature = inspect.signature(value)
    assert list(signature.parameters)[: len(positional)] == positional
    for given in (released["parameters"], [text for text in released["parameters"] if not text.endswith("=")]):
        signature.bind(**{text.strip("*="): None for text in given})


def test_search_and_train_take_their_released_keys_and_print_as_they_did(probe_tasks, tmp_path, capfd):
    (reward := tmp_path / "reward.py").write_text(
        "reward = lambda step: {'right': step.obs.kind[3] * (step.action == 2)}"
    )
    shared = {
        "task": probe_tasks["discrete"],
        "access": "withheld",
        "physics": "auto",
        "goal": "Pick.",
        "evaluator": None,
    }
    shared |= {"seed": 1, "tensorboard": False}
    keys = {
        "method": "farl",
        "llm": "builtin",
        "budget": "smoke",
        "start": [reward],
        "learners": ["ppo"],
        "hint": "kind",
    }
    keys |= {"memory": None, "budget.steps": 512, "budget.rungs": [{"steps": 512, "proposed": 1, "promoted": 0}]}
    keys |= {"budget.ppo.epochs": 2, "budget.sensing.chunks": 0, "method.diversity": False}
    assert farl_jax.search(**shared, **keys, dry_run=True) is None and "dry run" in capfd.readouterr().out
    found = farl_jax.search(**shared, **keys, out=tmp_path / "search")
    assert found.champion["hyperparameters"]["epochs"] == 2 and "held-out merit" in capfd.readouterr().out
    keys = {"reward": str(reward), "observation": "raw", "learner": "ppo", "weights": {"right": 2}, "steps": 2048}
    trained = farl_jax.train(**shared, **keys, seeds=None, episodes=4, out=tmp_path / "train", **{"learner.gamma": 0.5})
    assert trained.champion["weights"] == {"right": 2} and farl_jax.load_policy(trained.out)(np.eye(4)[3]) == 2
    assert list(farl_jax.load_program(reward, farl_jax.load_task(probe_tasks["discrete"])).terms) == ["right"]
    with pytest.raises(farl_jax.UserError, match="Did you mean steps"):
        farl_jax.train(**shared, stpes=1)


@pytest.mark.parametrize("module", PUBLIC)
def test_the_manual_and_the_reference_cover_the_public_api(module):
    assert f"`{module}`" in (bundled("envs").parent / "docs/python.md").read_text()
    imported = importlib.import_module(module)
    for name in imported.__all__:
        value = getattr(imported, name)
        assert value.__doc__ and not value.__doc__.startswith(f"{name}("), f"{name} has no docstring"
        if inspect.isfunction(value) and len(parameters := inspect.signature(value).parameters) > 1:
            assert [key for key in parameters if f"{key}:" not in value.__doc__] == [], name
