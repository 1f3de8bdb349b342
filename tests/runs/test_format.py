"""Runs of format 1, as a release wrote them. A later release must read them as they are, so never write them again."""

import json
import shutil
from pathlib import Path

import chex
import numpy as np
import pytest

import farl_jax
from farl_jax.cli.main import run
from farl_jax.designs.design import Design, Lane
from farl_jax.learners import SAC
from farl_jax.learners.actor_critic import ActorCriticState
from farl_jax.learners.dqn import DQNState
from farl_jax.learners.td3 import TD3State
from farl_jax.population.evaluation import EvaluationSpec
from farl_jax.population.wave import Wave, train_wave
from farl_jax.runs.arrays import pack_arrays, unpack_arrays
from farl_jax.runs.format1 import renamed_snapshot
from farl_jax.runs.ledger import read_ledger
from farl_jax.runs.policies import policies_of
from farl_jax.runs.result import design_row, hypothesis_rows
from farl_jax.runs.snapshots import load_snapshots
from farl_jax.tasks.rollouts import Stream


@pytest.fixture
def runs(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "copy")


def test_a_stored_search_opens_whole_and_is_reported_on(runs):
    result = json.loads((runs / "search/result.json").read_text())
    with read_ledger(runs / "search") as ledger:
        entries, hypotheses = ledger.entries(), ledger.hypotheses()
    for stored, rows in (
        (result["designs"], map(design_row, entries)),
        (result["hypotheses"], hypothesis_rows(hypotheses)),
    ):
        read = json.loads(json.dumps(list(rows)))
        assert stored and [{key: row[key] for key in old} for old, row in zip(stored, read, strict=True)] == stored
    assert all(np.isfinite(policies_of(runs / "search", entry.lanes).obs_statistics.mean).all() for entry in entries)
    assert run("report", [f"run={runs / 'search'}"]) == 0
    page = (runs / "search/report.html").read_text()
    assert "stopped on budget" in page and all(f'id="design-{row["id"]}"' in page for row in result["designs"])


def test_a_stored_search_resumes_and_its_champion_trains_again(runs):
    stored = json.loads((runs / "search/result.json").read_text())
    keys = {f"budget.{key}": value for key, value in stored["settings"]["budget"].items() if key != "name"}
    keys |= {"task": "cartpole", "budget": "smoke", "learners": ["ppo"], "out": runs / "search", "verbose": False}
    same = farl_jax.search(**keys)
    assert json.loads(json.dumps([same.champion, same.outcome])) == [
        stored["champion"]
        | {"final_training": False, "policy_steps": [stored["champion"]["steps"]] * len(same.outcome["seeds"])}
        | {"started_seeds": len(stored["outcome"]["seeds"]), "controller": None},
        stored["outcome"] | {"metrics": {}, "feasible": True, "limits": {}},
    ]
    plain = farl_jax.search(**{key: value for key, value in keys.items() if not key.startswith("budget.")})
    assert (plain.designs, plain.settings) == (same.designs, same.settings)  # though `smoke` has changed since
    longer = farl_jax.search(**keys | {"budget.steps": 6144})
    assert json.loads(json.dumps(longer.designs[:-2])) == [row | {"inherited_from": None} for row in stored["designs"]]
    again = farl_jax.train(task="cartpole", design=runs / "search", out=runs / "again", verbose=False)
    assert again.champion["hyperparameters"] == longer.champion["hyperparameters"]


@pytest.mark.parametrize(
    ("state", "fields"),
    [
        (ActorCriticState, "actor critic optimiser running_return return_moments"),
        (DQNState, "actor target optimiser"),
        (TD3State, "actor critics target_actor target_critics actor_optimiser critic_optimiser"),
    ],
)
def test_every_part_of_a_stored_learners_state_is_found(state, fields):
    renamed = renamed_snapshot({"optimiser": 0} | {f".state.{name}.leaf": 0 for name in fields.split()})
    assert list(renamed) == ["learner_metrics", *(f".state.{name}.leaf" for name in state._fields)]


def test_arrays_come_back_in_the_structure_in_which_they_were_stored():
    tree = {
        "a/b": [np.ones(2), {"[0]": np.zeros((0, 3), np.int32)}],
        "0": {"%2F": np.array(True)},
        "list": [np.ones(1)] * 11,
    }
    chex.assert_trees_all_equal(unpack_arrays(pack_arrays(tree)), tree, strict=True)


def test_a_stored_policy_acts_as_it_did_in_its_held_out_episode(runs):
    with read_ledger(runs / "search") as ledger:
        (episode,) = (clip.episode for entry in ledger.entries() if (clip := ledger.clip(entry.key)))
    policy = farl_jax.load_policy(runs / "search")
    np.testing.assert_allclose(list(map(policy, episode.obs)), episode.action, atol=1e-4)
    assert np.ptp(episode.action) > 0.01


def test_a_stored_lane_whose_replay_holds_raw_observations_trains_on_as_it_would_have(runs, checker):
    observation = "import jax.numpy as jnp\nobserve = lambda obs: jnp.tile(obs.vector, 2) ** 2"
    learner = SAC(hidden=(4,), warmup=64, learning_rate_decay=0.0)
    lanes = [Lane(Design(observation, "reward = lambda step: -step.next_obs.angle ** 2", learner), 3)]
    wave = Wave(
        lanes, 256, EvaluationSpec(0, Stream.SELECTION, 2), earlier=load_snapshots(runs / "lane", "wave0", lanes)
    )
    (trained,) = train_wave(farl_jax.load_task("cartpole"), wave, checker("cartpole").check)
    assert (trained.results[0].reused_steps, trained.results[0].trained_steps) == (128, 256)
    expected = np.load(runs / "lane/last_layer_at_256_steps.npy")
    np.testing.assert_allclose(trained.policy.actor[-1]["w"][0], expected, atol=1e-4)


def test_a_stored_evolution_is_reported_on_and_its_adapters_reload(runs):
    assert run("report", [f"run={runs / 'evolve'}"]) == 0 and "0% → 100%" in (runs / "evolve/report.html").read_text()
    policy = farl_jax.load_skills(runs / "evolve")
    assert [policy(task, [2, 2, 0, 1])[0] for task in ("go to the post", "ring the bell")] == [0, 2]
    assert policy("go to the post", [2, 0, 0, 0])[1] > 0.95


def test_a_comparison_of_stored_searches_is_reported_on(runs):
    about = {
        "task": "t",
        "caption": "<b>c",
        "outcome": "o",
        "proposers": {"farl": "p"},
        "runs": {"farl": ["search"] * 2},
    }
    (runs / "compare.json").write_text(json.dumps({"format": 1, **about}))
    assert run("report", [f"run={runs}"]) == 0
    page = (runs / "report.html").read_text()
    assert all(part in page for part in ("0.232 ± 0", "&lt;b&gt;c", 'href="./search/report.html"', "<polyline"))


def test_a_newer_champion_is_refused_by_its_format(runs):
    path = runs / "search/champion/design.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3}))
    with pytest.raises(farl_jax.UserError, match="run format 3, and this release reads up to 2"):
        farl_jax.load_policy(runs / "search")
