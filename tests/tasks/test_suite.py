"""The suite of tasks on which searches are judged."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml

from farl_jax import load_task, testing

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
FOLDER = EXPERIMENTS / "suite"
SUITE = yaml.safe_load((FOLDER / "suite.yaml").read_text(encoding="utf-8"))
ENTRIES = SUITE["tuning"] | SUITE["held_out"]
MEASURED = json.loads((EXPERIMENTS / "results/suite-references.json").read_text(encoding="utf-8"))["tasks"]


def test_the_halves_are_disjoint_and_match_the_folders():
    assert len(SUITE["tuning"]) == len(SUITE["held_out"]) == 7
    assert len({entry["task"] for entry in ENTRIES.values()}) == 14
    for half, entries in SUITE.items():
        listed = {entry["task"] for entry in entries.values() if entry["task"].startswith(tuple(SUITE))}
        assert listed == {f"{half}/{path.name}" for path in (FOLDER / half).glob("*.py")}
    assert {path.stem for path in (FOLDER / "references").glob("*.py")} == set(ENTRIES)


@pytest.mark.parametrize("name", ENTRIES)
def test_the_scale_agrees_with_the_measurements_and_the_native_reward_fails(name):
    entry = ENTRIES[name]
    random, native, reference = (np.mean(MEASURED[name][key]) for key in ("random", "native", "reference"))
    assert entry["floor"] == pytest.approx(random, rel=0.001, abs=0.001)
    assert entry["top"] >= reference if entry["bounded"] else entry["top"] == pytest.approx(reference, rel=0.001)
    if name == "apprentice":  # One of the two seeds escapes the local optimum; see docs/suite.md.
        native = min(MEASURED[name]["native"])
    if name != "mountain_car":  # PPO solves it from the native reward.
        assert native - random < 0.3 * (reference - random)


@pytest.mark.parametrize("name", ENTRIES)
def test_a_task_and_its_reference_design_are_finite_on_random_episodes_with_the_reward_withheld(name):
    source = ENTRIES[name]["task"]
    if source.startswith("gymnax:"):
        pytest.importorskip("gymnax")
    task = load_task(FOLDER / source if source.endswith(".py") else source)
    episodes = testing.random_episodes(task, episodes=3)
    result = testing.run_program(FOLDER / "references" / f"{name}.py", episodes)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((episodes.steps, result)))
    assert np.ptp(np.asarray(result.reward)[np.asarray(result.valid)]) > 0
