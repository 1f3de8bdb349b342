"""Learning runs of minutes each: `pytest -m long`."""

import json

import numpy as np
import pytest
import references

import farl_jax
from farl_jax.population import simulation

pytestmark = pytest.mark.long

BALANCE = """
import jax.numpy as jnp

def reward(step):
    now = step.next_obs
    return {{"alive": 1.0, "tilt": -{tilt} * jnp.abs(now.angle), "drift": -{drift} * jnp.abs(now.position)}}
"""


@pytest.mark.parametrize(("learner", "steps"), [("ppo", 30_000), ("sac", 20_000)])
def test_128_lanes_with_16_rewards_balance_on_mjx(tmp_path, compiles, learner, steps):
    paths = [tmp_path / f"r{i}.py" for i in range(16)]
    for i, path in enumerate(paths):
        path.write_text(BALANCE.format(tilt=i % 4, drift=i // 4 / 10))
    keys = {"reward": paths, "seeds": 8, "learner": learner, "steps": steps, "out": tmp_path / "run"}
    result = farl_jax.train(task="cartpole", physics="mjx", **keys)
    lanes = np.array([row["seeds"] for row in result.designs])
    print(f"mean {lanes.mean():.3f}, worst reward {lanes.mean(axis=1).min():.3f}, lanes at 0.9: {(lanes >= 0.9).sum()}")
    assert lanes.shape == (16, 8) and compiles.count("jit(simulate)") <= 2
    assert lanes.mean(axis=1).min() >= 0.9 and result.outcome["mean"] >= 0.9


def test_a_search_with_an_accelerators_batching_balances_on_one_compile_of_mjx(tmp_path, monkeypatch):
    traced, step_envs = [], simulation.step_envs
    monkeypatch.setattr(
        simulation, "step_envs", lambda task, *rest: traced.append(task.physics) or step_envs(task, *rest)
    )
    result = farl_jax.search(task="cartpole", physics="mjx", batching="parallel", budget="cpu", out=tmp_path)
    print(f"held out {result.outcome['mean']:.3f}, on native MuJoCo {result.native_outcome['mean']:.3f}")
    assert min(result.outcome["mean"], result.native_outcome["mean"]) >= 0.9
    assert traced.count("mjx") == 1


def test_an_ant_search_runs_to_its_end_on_mjx(tmp_path):
    result = farl_jax.search(task="ant", physics="mjx", budget="smoke", out=tmp_path)
    assert result.stopped == "budget" and {row["status"] for row in result.designs} == {"ok"}
    assert result.native_outcome["episodes"] == result.outcome["episodes"]


@pytest.mark.parametrize(("task", "seed", "least"), [("doorkey", 0, 0.95), ("ant", 0, 25), ("ant", 1, 25)])
def test_the_default_search_holds_up_in_the_reference_environment(tmp_path, task, seed, least):
    result = farl_jax.search(task=task, seed=seed, budget="cpu", out=tmp_path)
    delivered = json.loads((tmp_path / "champion/design.json").read_text())["policy"]
    ours = np.array(result.outcome["episode_outcomes"][delivered])
    theirs = references.outcomes(task, farl_jax.load_policy(tmp_path), 50)
    error = np.sqrt(ours.var(ddof=1) / len(ours) + theirs.var(ddof=1) / len(theirs))
    print(f"held out {ours.mean():.3g}, reference {theirs.mean():.3g}, standard error of the difference {error:.2g}")
    assert result.outcome["mean"] >= least and abs(ours.mean() - theirs.mean()) <= 3 * error
