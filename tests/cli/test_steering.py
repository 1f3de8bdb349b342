"""A search can be watched, used, steered and ended while it is in progress."""

import json

import planted
import pytest
from claude_mock import designs, prompt_of, revisions, serve

import farl_jax
from farl_jax.population import wave
from farl_jax.report import live
from farl_jax.runs.ledger import read_ledger

FURTHER = "reward = lambda step: {'further': step.next_obs.cell - step.obs.cell}"
CELL = "reward = lambda step: {'cell': 0.1 * step.next_obs.cell}"
RUNGS = [{"steps": 1024, "proposed": 2}, {"steps": 2048, "promoted": 1, "proposed": 1}]


class Killed(Exception):
    pass


class KillInSecondWave(farl_jax.Callback):
    wave = 0

    def on_wave_start(self, wave, progress):
        self.wave = wave

    def on_steps(self, steps, seconds):
        if self.wave == 1:
            raise Killed


class NoTraining(farl_jax.Callback):
    def on_training_start(self, steps, learners, starts):
        raise AssertionError("it trained")


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    return planted.corridor_file(tmp_path_factory.mktemp("task"), "4, False")


@pytest.fixture
def keys(task, tmp_path):
    return planted.search_keys(task, RUNGS, out=tmp_path / "run", verbose=False)


def kill(keys):
    with pytest.raises(Killed):
        farl_jax.search(**keys, callbacks=[KillInSecondWave()])


def test_a_killed_search_can_be_used_and_then_finished_without_training(keys, task, tmp_path):
    keys |= {"budget.final": {"steps": 2048, "seeds": 2}, "budget.steps": 10240}
    with pytest.raises(farl_jax.UserError, match="holds no finished wave"):
        farl_jax.search(**keys, finish=True)
    kill(keys)
    run, start = keys["out"], [0.0, 1, 0, 0, 0, 0]
    action = farl_jax.load_policy(run)(start)
    scored = farl_jax.evaluate(run=run, episodes=4, out=tmp_path / "eval", verbose=False)
    again = farl_jax.train(task=task, design=run, steps=1024, out=tmp_path / "again", verbose=False)

    result = farl_jax.search(**keys, finish=True, callbacks=[NoTraining()])
    assert (result.stopped, result.champion["steps"], result.champion["final_training"]) == ("finish", 1024, False)
    assert result.outcome["mean"] == scored["outcome"]["mean"] and result.cost["training_steps"] == 2048
    assert farl_jax.load_policy(run)(start) == action and not (run / "leader").exists()
    assert (again.out / "champion/reward.py").read_text() == (run / "champion/reward.py").read_text()

    assert farl_jax.search(**keys).champion["final_training"]
    assert farl_jax.search(**keys, finish=True, callbacks=[NoTraining()]).stopped == "budget"


def test_a_new_hint_reaches_the_next_prompt_and_the_report(keys, monkeypatch):
    def model(prompt):
        return revisions() if "# A look" in prompt else designs(FURTHER, CELL, gamma=0.5 + len(bodies) / 100)

    bodies = serve(monkeypatch, model)
    kill(keys := keys | {"llm": "anthropic", "llm.images": False})
    before = len(bodies)
    result = farl_jax.search(**keys, hint="the feet <b>drag")
    assert ["the feet <b>drag" in body["system"][0]["text"] for body in bodies] == [
        i >= before for i in range(len(bodies))
    ]
    assert "# Parent" in prompt_of(bodies[before])
    assert result.steering == [{"wave": 1, "key": "hint", "before": "", "after": "the feet <b>drag"}]
    assert "from wave 2, hint is &#39;the feet &lt;b&gt;drag" in (result.out / "report.html").read_text()
    assert farl_jax.search(**keys).settings["hint"] == "the feet <b>drag"  # A command without one keeps it.


def test_a_program_that_is_added_on_resuming_trains_in_the_next_wave(keys, tmp_path):
    (mine,) = planted.program_files(tmp_path, mine=FURTHER)
    kill(keys | {"start": mine})
    mine.write_text(CELL)
    result = farl_jax.search(**keys, start=mine)
    assert [(row["wave"], row["operator"]) for row in result.designs if row["purpose"] == "control"] == [
        (0, "start"),
        (1, "start"),
    ]
    with read_ledger(result.out) as ledger:
        assert [entry.design.reward for entry in ledger.entries() if entry.purpose == "control"] == [FURTHER, CELL]
    assert [(row["wave"], row["key"]) for row in farl_jax.search(**keys, start=mine).steering] == [(1, "start")]


def test_a_lower_limit_is_accepted_and_recorded(keys):
    kill(keys)
    result = farl_jax.search(**keys | {"budget.steps": 3000}, callbacks=[NoTraining()])
    assert result.steering == [{"wave": 1, "key": "budget.steps", "before": 6144, "after": 3000}]
    assert result.stopped == "budget" and result.champion["steps"] == 1024


def test_the_curves_of_a_wave_in_progress_reach_the_report_tensorboard_and_wandb(keys, monkeypatch, tmp_path):
    monkeypatch.setattr(wave, "WATCH_SECONDS", 0.0)
    monkeypatch.setattr(live, "REPORT_SECONDS", 0.0)
    settings = {"MODE": "offline", "ERROR_REPORTING": "false", "SILENT": "true"}
    for name, value in (settings | dict.fromkeys(["CONFIG_DIR", "CACHE_DIR", "DATA_DIR"], str(tmp_path))).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    run, seen, pages = keys["out"], [], []

    class Watcher(farl_jax.Callback):
        def on_curves(self, designs):
            seen.append(designs)
            pages.append((run / "report.html").exists() and "Training now" in (run / "report.html").read_text())

    result = farl_jax.search(**keys, callbacks=[Watcher()], tensorboard=True, wandb=True)
    latest = [[design.outcomes[-1] for design in designs if design.outcomes] for designs in seen]
    assert any(0 < steps < 1024 for points in latest for steps, _ in points)
    assert all(points == sorted(points, key=lambda point: -point[1]) for points in latest)
    assert any(pages) and "Training now" not in (run / "report.html").read_text()
    tag = f"wave1/{result.designs[0]['id']}".encode()
    assert any(tag in path.read_bytes() for path in run.glob("tensorboard/live/events*"))
    (log,) = run.glob("wandb/offline-run-*/*.wandb")
    assert all(text in log.read_bytes() for text in (tag, b"leader/outcome", b"held_out"))
    tables = [json.loads(path.read_text()) for path in log.parent.rglob("*.table.json")]
    assert len(tables) == 2 and all("episode/outcome" in str(table["data"]) for table in tables)
