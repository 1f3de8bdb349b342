"""One small run of `evolve`, and variations on it that reuse its compiled steps."""

import dataclasses
import json
import re
import shutil
from pathlib import Path

import claude_mock
import jax
import lane_world
import numpy as np
import pytest
from lane_world import BELL, FLAG, POST

import farl_jax
from farl_jax.api import evolve as command
from farl_jax.cli.main import run
from farl_jax.programs.program import program_from_json
from farl_jax.programs.tracing import trace_functions
from farl_jax.runs.ledger import read_ledger
from farl_jax.skills import adaptation, bottlenecks, rounds
from farl_jax.skills.execution import rows_of
from farl_jax.skills.handoff import write_bottleneck
from farl_jax.skills.loading import load_benchmark
from farl_jax.skills.practice_env import PracticeObservation, practice_env
from farl_jax.skills.storage import BACKBONE_FILE, load_arrays, load_backbone
from farl_jax.tasks.episodes import env_state_from, step_envs
from farl_jax.tasks.rollouts import random_rollouts

BUDGET = {
    **{"pretraining.updates": 300, "pretraining.batch_size": 64, "rollouts": 32, "held_out_episodes": 16},
    **{"worlds": 32, "steps": 3072, "ppo.envs": 16, "ppo.rollout": 16, "ppo.batch_size": 64},
    "ppo.learning_rate": 0.003,
}


def evolve(out, *keys, status=0, task=lane_world.__file__):
    budget = ["budget=smoke", *(f"budget.{key}={value}" for key, value in BUDGET.items())]
    assert run("evolve", [f"task={task}", *budget, "rounds=1", *keys, f"out={out}"]) == status
    return json.loads((out / "result.json").read_text()) if not status else None


def same(first, second):
    return jax.tree.all(jax.tree.map(lambda a, b: np.asarray(a).tobytes() == np.asarray(b).tobytes(), first, second))


def adapters(out):
    return {path.name: path.read_bytes() for path in (out / "adapters").iterdir()}


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """The folder, the result, and the arguments that `practise` was called with."""
    out, calls, real = tmp_path_factory.mktemp("evolve") / "l'été 1", [], adaptation.practise
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(adaptation, "practise", lambda *arguments: calls.append(arguments) or real(*arguments))
        return out, evolve(out), calls[0]


def test_a_round_finds_the_bottleneck_and_trains_it_away(done):
    result = done[1]
    before, after = result["rounds"]
    assert result["plans"]["Walk to the flag, then go to the post."] == [FLAG, POST]
    assert [(found["task"], found["stage"], found["family"]) for found in before["bottlenecks"]] == [(POST, 1, "go")]
    assert (before["round"], before["seen"], before["unseen"]) == (0, 0, 0)
    assert before["attribution"] == {"failures": 32, "correct": 32}
    assert (after["seen"], after["unseen"], after["bottlenecks"]) == (1, 1, [])
    assert after["agreement"] == {
        task: {"attempts": count, "solved": count, "false_successes": 0, "false_failures": 0}
        for task, count in ((FLAG, 32), (POST, 32), (BELL, 16))
    }
    assert [(lane["adapter"], lane["registered"]) for lane in after["practice"]] == [("go", True)]
    assert "0% → 100%" in (done[0] / "report.html").read_text()


def test_a_head_that_fires_early_makes_its_stage_a_bottleneck_and_is_mended(done, tmp_path, monkeypatch):
    """The head of the post's family is sure from the first step, so no episode reaches a step limit."""
    real = rounds.Registry.read

    def hasty(folder, owners, base, files):
        registry, (hidden, last) = real(folder, owners, base, files), base["termination"]
        head = [hidden, {"w": 0 * last["w"], "b": 0 * last["b"] + 3}]
        return registry if "go" in files else registry.with_adapters({"go": base | {"termination": head}})

    monkeypatch.setattr(rounds.Registry, "read", hasty)
    before, after = evolve(tmp_path)["rounds"]
    assert [(found["task"], found["failures"]) for found in before["bottlenecks"]] == [(POST, [0, 32, 0])]
    assert (before["seen"], before["attribution"]) == (0, {"failures": 32, "correct": 32})
    assert after["seen"] > 0.5


def test_the_backbone_and_the_other_families_do_not_change_by_a_bit(done, tmp_path):
    out, result, (_, frozen, *_) = done
    assert evolve(tmp_path, "rounds=0")["rounds"] == result["rounds"][:1]
    assert (out / BACKBONE_FILE).read_bytes() == (tmp_path / BACKBONE_FILE).read_bytes()
    assert same(frozen.weights, load_backbone(tmp_path / BACKBONE_FILE).pretrained.frozen.weights)
    before, after = farl_jax.load_skills(tmp_path), farl_jax.load_skills(out)
    for obs in np.random.default_rng(0).integers(0, 3, (8, 4)):
        assert [before(task, obs) == after(task, obs) for task in (FLAG, BELL)] == [True, True]
    assert before(POST, [0, 2, 0, 1]) != after(POST, [0, 2, 0, 1])
    assert before(POST, [1, 1, 1, 1])[0] != after(POST, [1, 1, 1, 1])[0] == lane_world.LEFT
    assert after(POST, [2, 0, 0, 0])[1] >= 0.95


def test_a_lane_does_not_depend_on_the_lane_beside_it(done):
    env, frozen, learner, (lane,), *_ = done[2]
    others = [lane._replace(key=jax.random.key(seed)) for seed in (1, 2)]
    first, second = (list(adaptation.practise(env, frozen, learner, [lane, o], 512, 1))[-1].adapters for o in others)
    assert same(first[0], second[0]) and not same(first[1], second[1]) and not same(first[0], lane.adapter)


def test_a_shaping_reward_is_weighted_and_paid_only_in_its_own_task(done):
    env, _, _, (lane,), *_ = done[2]
    (task,) = lane.tasks
    traced = trace_functions({"reward": lambda step: step.t + 1.0}, env.interface, None, trusted=True)
    shaped = dataclasses.replace(task, shaping=bottlenecks.Shaping(program_from_json("", traced), (0.25,)))
    practice, active = practice_env(env, [shaped], 1), np.ones(2, bool)
    starts = rows_of(task.starts, slice(2)), np.array([task.atomic, task.atomic + 1]), np.zeros(2)
    state, keys = env_state_from(practice, practice.simulator.place(starts, active)), jax.random.split(lane.key)
    for expected in (0.25, 0.5):
        state, transition, _ = step_envs(practice, state, np.full(2, lane_world.WAIT), keys, active)
        assert transition.native_reward.tolist() == [expected, 0]


def test_practice_holds_the_observation_at_which_a_chunk_began(done):
    env, _, _, (lane,), *_ = done[2]
    practice, active = practice_env(env, lane.tasks, 2), np.ones(1, bool)
    starts = lane.tasks[0].starts._replace(state=np.array([[5.0, 9, 0]], np.float32)), np.ones(1), np.full(1, 7)
    state, seen = env_state_from(practice, practice.simulator.place(starts, active)), []
    for _ in range(4):
        parts = PracticeObservation.of(state.obs[0])
        seen.append((parts.obs[0], parts.chunk_obs[0], parts.chunk_step, parts.wording))
        state = step_envs(practice, state, np.full(1, lane_world.RIGHT), lane.key[None], active)[0]
    assert seen == [(5, 5, 0, 7), (4, 5, 1, 7), (3, 3, 0, 7), (2, 3, 1, 7)]


def test_a_resumed_run_keeps_its_backbone_when_none_is_named(tmp_path):
    evolve(tmp_path, "backbone=mlp", "rounds=0")
    assert evolve(tmp_path, "rounds=0")["settings"]["backbone"] == "mlp"


def test_only_the_value_head_learns_in_the_warm_up(done):
    env, frozen, learner, (lane,), *_ = done[2]
    ((_, (trained,), *_),) = adaptation.practise(env, frozen, dataclasses.replace(learner, warmup=1.0), [lane], 512, 1)
    assert [name for name in trained if not same(trained[name], lane.adapter[name])] == ["value"]


def test_an_adapter_that_turns_non_finite_is_named_and_not_registered(done, tmp_path, capsys, monkeypatch):
    real = adaptation.practise

    def diverging(env, frozen, learner, *rest):
        return real(env, frozen, dataclasses.replace(learner, rehearsal=np.inf), *rest)

    monkeypatch.setattr(adaptation, "practise", diverging)
    (lane,) = evolve(tmp_path)["rounds"][1]["practice"]
    assert not lane["registered"] and "the adapter 'go' turned non-finite" in capsys.readouterr().out


def test_a_harmful_update_is_not_registered(done, tmp_path, monkeypatch):
    """The second round practises the same task at a ruinous learning rate. One state too far off leaves it room."""
    shutil.copytree(done[0], out := tmp_path / "moved")
    real = adaptation.practise

    def with_room(*arguments):
        task = bottlenecks.practice_task(*arguments)
        task.validation.state[0, 1] = -99
        return task

    def ruinous(env, frozen, learner, *rest):
        return real(env, frozen, dataclasses.replace(learner, learning_rate=1.0), *rest)

    monkeypatch.setattr(adaptation, "practise", ruinous)
    monkeypatch.setattr(rounds, "practice_task", with_room)
    _, first, second = evolve(out, "rounds=2")["rounds"]
    (lane,) = second["practice"]
    assert lane["validation"][0]["success"] == 7 / 8 and lane["gain"] < 0 and not lane["registered"]
    assert (second["registry"], second["seen"], adapters(out)) == (first["registry"], 1, adapters(done[0]))


def test_a_resumed_run_equals_an_unbroken_one_and_refuses_other_settings(done, tmp_path, capsys):
    evolve(tmp_path, "rounds=0")
    assert evolve(tmp_path)["rounds"] == done[1]["rounds"] and adapters(tmp_path) == adapters(done[0])
    evolve(tmp_path, "seed=1", status=2)
    assert "seed=0, not 1" in capsys.readouterr().err


def test_the_benchmarks_own_predicates_steer_nothing(done, tmp_path, monkeypatch):
    real = load_benchmark(lane_world.__file__)
    lies = tuple(dataclasses.replace(a, solved=lambda obs: obs.bell > 9) for a in real.definition.atomics)
    lying = dataclasses.replace(real, definition=dataclasses.replace(real.definition, atomics=lies))
    monkeypatch.setattr(command, "load_benchmark", lambda *_: lying)
    last = evolve(tmp_path)["rounds"][-1]
    assert adapters(tmp_path) == adapters(done[0]) and last["practice"] == done[1]["rounds"][-1]["practice"]
    assert last["seen"] == 0 and last["agreement"][POST]["false_successes"] == 32


def test_solved_states_are_dropped_and_validation_states_are_not_trained_on(done):
    (task,) = done[2][3][0].tasks
    first = np.array([[[0, post, 0, 0]] for post in (0, 1, 2, 0, 3, 4)], np.float32)
    before = task.starts._replace(state=first[..., :3])
    execution = bottlenecks.Execution(np.ones((6, 1), int), np.zeros(6, int), before, first, *[None] * 3)
    built = bottlenecks.practice_task(execution, 1, task.predicate, 0, 8)
    assert (built.validation.state[:, 1].tolist(), built.starts.state[:, 1].tolist()) == ([1], [2, 3, 4])
    assert bottlenecks.practice_task(rows_of(execution, slice(2)), 1, task.predicate, 0, 8) is None


def test_an_llm_plans_routes_and_mends_its_predicates_and_no_reply_is_bought_twice(done, tmp_path, monkeypatch):
    predicates = [
        "import os\ndef success(obs):\n    return True\n",
        "def success(obs):\n    return obs.post\n",
        "def success(obs):\n    return obs.post > -1\n",
        *(done[1]["rounds"][1]["predicates"][task] for task in (FLAG, POST, BELL)),
    ]
    routes = [{"task": task, "family": task.split()[0]} for task in (BELL, FLAG, POST)]
    replies = [{"stages": [FLAG, POST, BELL]}, {"stages": ["fly"]}, {"stages": [FLAG, POST]}, {"routes": routes}]
    bodies = claude_mock.serve(monkeypatch, *map(json.dumps, [*replies, *({"code": code} for code in predicates)]))
    keys = ["llm=anthropic", "llm.concurrency=1", "llm.repairs=3"]
    stopped = evolve(tmp_path, *keys, "llm.max_tokens_total=6000")
    assert (stopped["stopped"], len(stopped["rounds"]), len(bodies)) == ("tokens", 0, 5)
    result = evolve(tmp_path, *keys)
    assert result["rounds"] == done[1]["rounds"] and result["cost"]["tokens"] == 10 * 1200
    prompts = [body["messages"][0]["content"] for body in bodies]
    causes = {2: "unknown atomic task 'fly'", 7: "`import os` is not allowed", 8: "one boolean", 9: "already holds"}
    assert [cause in prompts[i] for i, cause in causes.items()] == [True] * 4
    with read_ledger(tmp_path) as ledger:
        assert len(ledger.calls()) == len(bodies) == 10


def test_a_bottleneck_is_a_task_that_starts_from_its_states_and_is_scored_by_its_predicate(done, tmp_path):
    (practised,) = done[2][3][0].tasks
    task = farl_jax.load_task(write_bottleneck(tmp_path, load_benchmark(lane_world.__file__), practised))
    episodes = random_rollouts(task, 0, 64)
    assert task.physics == "jax" and set(episodes.steps.obs[:, 0, 1]) == set(np.abs(practised.starts.state[:, 1]))
    at_post = (episodes.steps.next_obs[..., 1] == 0) & episodes.valid
    latched = (at_post[:, :-2] & at_post[:, 1:-1] & at_post[:, 2:]).any(axis=1)
    assert 0 < latched.sum() < 64 and episodes.outcome.tolist() == latched.tolist()


@pytest.mark.parametrize(
    "keys, cause",
    [
        ("task=room", "Did you mean rooms"),
        ("task=ant", "Valid: rooms, rooms_pixels, tabletop"),
        ("task=rooms rounds=-1", "rounds=-1 is not valid"),
        ("task=rooms backbone=cnn", "Valid: pointer, vla, mlp, transformer"),
        ("task=rooms backbone=vla", "has no `render`; rooms_pixels has one"),
        ("task=rooms handoff=huge", "unknown handoff 'huge'"),
        ("task=rooms budget.ppo.hidden=[4]", "no effect on an adapter"),
        ("task=rooms budget.rolouts=4", "Did you mean budget.rollouts"),
        (f"task={claude_mock.__file__}", "must define `benchmark()`"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(keys, cause, tmp_path, capsys):
    assert run("evolve", [*keys.split(), f"out={tmp_path / 'out'}"]) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_a_fault_in_a_benchmark_file_is_named_with_its_line(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(Path(lane_world.__file__).read_text().replace("(2,), -6, 1)", "(2,), low, 1)"))
    assert run("pretrain", [f"task={tmp_path / 'mine.py'}"]) == 2
    assert re.search(r"mine.py, line \d+, raised NameError", capsys.readouterr().err)


@pytest.mark.long
def test_a_bottleneck_that_is_never_paid_is_learned_with_the_design_searchs_reward(tmp_path):
    task = tmp_path / "far.py"
    task.write_text("import lane_world\n\n\ndef benchmark():\n    return lane_world.benchmark(14, 24)\n")
    alone, helped = (
        evolve(tmp_path / name, "budget.steps=20000", *keys, task=task)["rounds"][1]
        for name, keys in (("alone", []), ("helped", ["handoff=cpu"]))
    )
    assert alone["practice"][0]["tasks"][0]["paid"] == 0 and alone["seen"] == 0
    assert (tmp_path / "alone/bottlenecks/task1/bottleneck.py").is_file()
    assert helped["practice"][0]["tasks"][0]["shaped"] and helped["seen"] > 0.9
    assert load_arrays(tmp_path / "helped" / helped["registry"]["go"]).keys() >= {"lora", "termination", "value"}
