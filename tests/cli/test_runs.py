"""Whole runs, at the smallest sizes that show each behaviour."""

import json
import runpy
import shutil

import jax
import numpy as np
import probes
import pytest
import references
from claude_mock import designs, serve

import farl_jax
from farl_jax.bundled import bundled
from farl_jax.cli.main import run
from farl_jax.console.display import Display

CHOOSE = "def reward(step):\n    return {'choice': step.obs.kind[3] * (step.action == %d)}\n"


def stored(out):
    return json.loads((out / "result.json").read_text())


@pytest.fixture(scope="module")
def tiny(probe_tasks):
    """Keys of a two-wave search on the probe task, without a final training."""
    rung = {"steps": 512, "promoted": 0, "proposed": 2, "seeds": 1, "episodes": 16}
    rungs = [rung, rung | {"steps": 2048, "promoted": 1, "proposed": 1}]
    budget = {"budget": "smoke", "budget.rungs": rungs, "budget.steps": 5120, "budget.sensing.chunks": 0}
    return {"task": probe_tasks["discrete"], "learners": ["ppo"], **budget, "budget.final": None}


def test_a_doorkey_search_solves_the_real_minigrid(tmp_path, capfd):
    out = tmp_path / "l'été, 1"
    rung = "{steps:40000,promoted:0,proposed:3,seeds:2,episodes:24}"
    arguments = ["task=doorkey", "budget=cpu", f"budget.rungs=[{rung}]", "budget.steps=24e4", f"out={out}"]
    arguments += ["budget.final=null"]
    arguments += ["learners=[ppo]", "budget.populations=1", "budget.sensing.steps=500", "budget.sensing.chunks=3"]
    assert run("search", arguments) == 0
    result, (printed, warnings) = stored(out), capfd.readouterr()
    assert [result[key] for key in ("format", "task", "method", "llm", "stopped")] == [
        1,
        "doorkey",
        "farl",
        "builtin",
        "budget",
    ]
    assert result["outcome"]["mean"] >= 0.9 and result["outcome"]["milestones"]["key"] >= result["outcome"]["mean"]
    assert result["outcome"]["sd"] == pytest.approx(np.std(result["outcome"]["seeds"], ddof=1))
    assert [(row["steps"], row["status"], len(row["seeds"])) for row in result["designs"]] == [(40000, "ok", 2)] * 3
    assert (result["sensing"]["learner"], result["sensing"]["feedback"]) == ("dqn", "novelty")
    cost = result["cost"]
    assert cost["env_steps"] > cost["training_steps"] == 6 * 40448 and 0 < cost["compile_s"] < cost["wall_s"]
    assert warnings == "" and "\x1b" not in printed and "steps/s" in printed and "no LLM" in printed.split("\n")[0]
    assert (out / result["champion"]["reward"]).read_text().strip() in printed

    shutil.move(out / "champion", tmp_path / "moved")
    policy = farl_jax.load_policy(tmp_path / "moved")
    assert references.outcomes("doorkey", policy, 30).mean() >= 0.85
    with pytest.raises(farl_jax.UserError, match="148 values"):
        policy(np.zeros(3))

    env, wins = farl_jax.DesignWrapper(references.doorkey(), tmp_path / "moved"), 0
    act = runpy.run_path(tmp_path / "moved/network.py")["act"]
    for seed in range(20):
        (features, _), ended = env.reset(seed=seed), False
        while not ended:
            features, _, won, truncated, _ = env.step(act(features, seed=1))
            ended, wins = won or truncated, wins + won
    assert wins >= 17


def test_a_search_resumes_to_the_result_of_an_unbroken_one(tiny, tmp_path, monkeypatch):
    whole, broken = farl_jax.search(**tiny, out=tmp_path / "whole"), tmp_path / "broken"

    def interrupt(display, *_):
        if display._wave == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Display, "on_steps", interrupt)
        farl_jax.search(**tiny, out=broken)
    waves = []
    monkeypatch.setattr(Display, "on_wave_start", lambda _, wave, outlook: waves.append(wave))
    assert "not finished" in (broken / "report.html").read_text()
    broken = broken.rename(tmp_path / "moved élsewhere")
    resumed = farl_jax.search(**tiny, out=broken, tensorboard=True)
    assert (
        "stopped on budget" in (broken / "report.html").read_text()
        and resumed.runtime["versions"]["jax"] == jax.__version__
    )
    assert [b"episode/outcome" in path.read_bytes() for path in broken.glob("tensorboard/*/events*")] == [True] * 4
    assert waves == [1] and (resumed.designs, resumed.outcome) == (whole.designs, whole.outcome)
    assert resumed.cost["env_steps"] == whole.cost["env_steps"]

    assert [row["reused_steps"] for row in resumed.designs] == [0, 0, 512, 0] and not list(broken.glob("states/*"))
    assert resumed.cost["training_steps"] == 5120 - 512

    with pytest.raises(farl_jax.UserError, match="seed=0, not 1"):
        farl_jax.search(**tiny | {"seed": 1}, out=broken)
    assert farl_jax.search(**tiny, out=broken).designs == whole.designs and waves == [1]
    longer = farl_jax.search(**tiny | {"budget.steps": 6144}, out=broken)
    assert waves == [1, 2] and longer.designs[: len(whole.designs)] == whole.designs != longer.designs

    later = farl_jax.search(**tiny | {"budget.steps": 1024}, memory=whole.out, out=tmp_path / "later")
    assert (later.designs[0]["purpose"], later.designs[0]["id"]) == ("memory", whole.champion["id"])


def test_a_search_with_claude_stops_on_money_and_goes_on(tiny, tmp_path, monkeypatch):
    """The user's own program takes one slot. The model's first design is worse, its second as good."""
    (tmp_path / "mine.py").write_text(CHOOSE % 2)
    bodies = serve(monkeypatch, designs(CHOOSE % 0), designs(CHOOSE % 2, gamma=0.5))
    keys = tiny | {"llm": "anthropic", "start": tmp_path / "mine.py", "out": tmp_path / "run"}
    keys |= {"llm.together": False, "llm.images": False}
    first = farl_jax.search(**keys, **{"llm.max_usd": 0.001})
    assert (first.stopped, first.cost["tokens"], len(bodies)) == ("money", 1200, 1)
    assert [row["operator"] for row in first.designs] == ["start", "fresh"]
    assert first.champion["id"] == first.designs[0]["id"]
    second = farl_jax.search(**keys)
    assert (second.stopped, second.llm, second.cost["tokens"], len(second.designs)) == ("budget", "anthropic", 2400, 4)
    assert f"# Parent {first.champion['id']}" in bodies[1]["messages"][0]["content"]
    assert not any(b"dummy-key" in path.read_bytes() for path in second.out.rglob("*") if path.is_file())


def test_a_search_in_which_every_proposal_fails_stops_with_the_causes(tiny, tmp_path, monkeypatch):
    serve(monkeypatch, lambda prompt: "No.")
    with pytest.raises(farl_jax.RunError, match="6 x: the reply holds no JSON object"):
        farl_jax.search(**tiny, llm="anthropic", out=tmp_path)
    assert stored(tmp_path)["champion"] is None and stored(tmp_path)["refusals"][0]["times"] == 6


def test_train_keeps_the_given_order_and_reproduces_its_champion(probe_tasks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = probe_tasks["discrete"]
    for name, text in {"a.py": CHOOSE % 0, "b.py": CHOOSE % 2, "o.py": "observe = lambda obs: 2 * obs[2:]"}.items():
        (tmp_path / name).write_text(text)
    keys = {"reward": ["a.py", "b.py", "a.py"], "observation": "o.py", "weights": {"choice": 2}, "learner.gamma": 0.5}
    result = farl_jax.train(task=task, steps=2048, episodes=40, **keys)
    ids = [row["id"] for row in result.designs]
    assert result.out.parent.name == "outputs" and ids[0] == ids[2] != ids[1] == result.champion["id"]
    assert result.outcome["sd"] is None and result.cost["training_steps"] == 2 * 2048
    # The outcome is the share of episodes that offer a choice, so other episodes give another one.
    assert 0 == result.designs[0]["seeds"][0] < result.designs[1]["seeds"][0] != result.outcome["mean"]
    assert farl_jax.load_policy(result.out)(np.eye(4)[probes.CHOICE]) == 2
    again = farl_jax.train(task=task, design=result.out / "champion", episodes=40)
    assert (again.champion, again.outcome) == (result.champion, result.outcome)


def test_a_policy_trained_on_mjx_is_also_scored_on_native_mujoco(tmp_path):
    result = farl_jax.train(task="cartpole", physics="mjx", steps=16_000, out=tmp_path)
    assert result.outcome["mean"] > 0.9 and result.native_outcome["mean"] == pytest.approx(
        result.outcome["mean"], abs=0.05
    )
    action = farl_jax.load_policy(tmp_path)(np.array([0, 0.15, 0, 5.0]))
    assert action.dtype == np.float32 and action.shape == (1,) and 0 < action[0] <= 1


@pytest.mark.long
def test_256_lanes_with_64_rewards_share_one_compiled_step(tmp_path, compiles):
    source = (bundled("programs") / "doorkey/sparse.py").read_text()
    paths = [tmp_path / f"r{i}.py" for i in range(64)]
    for i, path in enumerate(paths):
        path.write_text(source.replace("FORWARD)}", f"FORWARD), 'time': -{i}e-4}}"))
    result = farl_jax.train(task="doorkey", reward=paths, seeds=4, steps=1024, episodes=1, out=tmp_path / "run")
    assert compiles.count("jit(run_programs)") == 1 and len({row["id"] for row in result.designs}) == 64
    assert {(row["status"], len(row["seeds"])) for row in result.designs} == {("ok", 4)}
