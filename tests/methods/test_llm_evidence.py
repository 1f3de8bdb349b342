"""What an LLM is shown of trained designs, and how many calls a wave takes."""

import json
import re
import threading

import planted
import pytest
from claude_mock import designs, hypotheses, revisions

import farl_jax
from farl_jax.proposers.providers.client import LlmClient
from farl_jax.runs.entries import Call
from farl_jax.runs.ledger import read_ledger

TASK = """import dataclasses

import planted
from farl_jax.tasks import Evaluator, Metric
from farl_jax.tasks.evaluator import with_evaluator


def task(access):
    digging = Metric("share of the steps spent digging", lambda step: step.action == planted.DIG, at_most=0.5)
    evaluator = Evaluator("the furthest cell", lambda step: step.next_obs.cell, "max", metrics={"digging": digging})
    return with_evaluator(planted.corridor(4, True), evaluator)
"""
FARMED = "reward = lambda step: {'dig': 1.0 * (step.action == 3), 'moon': 1.0 * (step.next_obs.cell > 99)}"
COSTLY = "reward = lambda step: {'time': -1.0}"
FURTHER = "reward = lambda step: {'further': step.next_obs.cell - step.obs.cell}"
SILENT = "reward = lambda step: {'far': 1.0 * (step.next_obs.cell > 99), 'cell': step.next_obs.cell}"
COPY = """import jax.numpy as jnp

observe = lambda obs: jnp.array([obs.cell % 3])
reward = lambda step: {"obey": (step.action == step.obs.cell % 3) * 1.0}
"""


class Model:
    """A provider that answers by a function of the question, and notes the questions."""

    def __init__(self, answer):
        self.answer, self.questions, self.lock = answer, [], threading.Lock()

    def send(self, question, model, stop):
        with self.lock:
            self.questions.append(question)
            return Call(model, question.text, self.answer(question))

    def asked(self, purpose):
        return [question for question in self.questions if f"-{purpose}" in question.label]


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    (path := tmp_path_factory.mktemp("task") / "digging.py").write_text(TASK)
    return path


def search(task, out, rungs, model, **keys):
    return farl_jax.search(**planted.search_keys(task, rungs, llm=model, out=out, verbose=False, **keys))


@pytest.fixture(scope="module")
def planted_run(task, tmp_path_factory):
    """Two designs with planted faults, and then a wave with a test and new designs. Returns the model and the trips."""

    def answer(question):
        if "-look" in question.label:
            return revisions(r1=FURTHER) if SILENT in question.prompt else revisions()
        if "# Subject" in question.prompt:
            return hypotheses()
        if question.label.startswith("0.0."):
            return designs(FARMED, COSTLY, learning_rate=0.01)
        written = [(2, COSTLY, 0.9), (1, SILENT, 0.8), (3, SILENT, 0.7)]
        replies = [designs(reward, extras={"request": number}, gamma=gamma) for number, reward, gamma in written]
        return json.dumps({"designs": [json.loads(reply)["designs"][0] for reply in replies]})

    model, trips, out = Model(answer), [], tmp_path_factory.mktemp("run")
    rungs = [{"steps": 4096, "proposed": 2}, {"steps": 8192, "promoted": 1, "proposed": 5, "tests": 1, "seeds": 2}]
    with pytest.MonkeyPatch.context() as patch:

        def ask(self, questions, real=LlmClient.ask):
            if new := [question.label for question in questions if self.stored_call(question) is None]:
                trips.append(sorted(new))
            return real(self, questions)

        patch.setattr(LlmClient, "ask", ask)
        result = search(task, out, rungs, model, **{"llm.images": True})
    return model, trips, result


def section(prompt, reward):
    """The part of a prompt about the parent or the subject with this reward."""
    return next(
        part
        for part in re.split(r"^# ", prompt, flags=re.M)
        if part.startswith(("Parent", "Subject")) and reward in part
    )


def test_each_planted_fault_is_named_in_the_prompt(planted_run):
    (question,) = planted_run[0].asked("wave")
    farmed, costly = section(question.prompt, FARMED), section(question.prompt, COSTLY)
    assert re.search(r"Farmed: .* mostly from `dig`", farmed) and "Farmed" not in costly
    assert "The term `moon` never fires" in farmed and "never fires" not in costly
    assert "Broken limit: `digging` is 1, and must be at most 0.5" in farmed and "Broken limit" not in costly
    assert "Early ends may be an exploit: the reward costs 1 a step" in costly and "None ended early" in farmed


def test_the_model_is_told_how_long_designs_will_train(planted_run):
    assert "for ever longer: 4096 and at last 8192 steps" in planted_run[0].questions[0].system
    assert "One more round of" in planted_run[0].questions[0].prompt
    assert "No more rounds of" in planted_run[0].asked("wave")[0].prompt


def test_each_role_gets_its_own_evidence(planted_run):
    planner, diagnosis, critic = (planted_run[0].asked(role)[0] for role in ("planner", "diagnosis", "critic"))
    assert ["| after step |" in question.prompt for question in (planner, diagnosis, critic)] == [True, False, True]
    assert ["| Term |" in question.prompt for question in (planner, diagnosis, critic)] == [False, True, True]
    assert not planner.pictures and diagnosis.pictures[0].png.startswith(b"\x89PNG")


def test_a_wave_waits_for_the_model_twice(planted_run):
    purposes = [[label.partition("-")[2] for label in trip] for trip in planted_run[1]]
    assert purposes == [["fresh"], ["look-0"], ["planner", "diagnosis", "wave"], ["critic", "look-0"]]


def test_a_silent_term_is_shown_before_training_and_the_revision_reaches_each_design_with_that_reward(planted_run):
    model, _, result = planted_run
    look = model.asked("look")[1].prompt
    assert "These terms never fire: far." in look and "Under the leader" in look and COSTLY not in look
    with read_ledger(result.out) as ledger:
        new = [candidate for candidate in ledger.candidates().values() if "Revised" in candidate.origin.rationale]
    assert [(d.reward, d.learner.gamma, o.operator) for d, o in new] == [
        (FURTHER, 0.8, "mutate"),
        (FURTHER, 0.7, "mutate"),
    ]
    assert not result.refusals


def test_a_controller_is_labelled_and_can_be_ruled_out(task, tmp_path):
    def answer(question):
        copying = json.loads(designs(COPY, extras={"observation": COPY}, learning_rate=0.003, gamma=0.1))["designs"]
        return (
            revisions()
            if "-look" in question.label
            else json.dumps({"designs": copying + json.loads(designs(COSTLY))["designs"]})
        )

    rungs = [{"steps": 8192, "proposed": 2}]
    allowed = search(task, tmp_path / "allowed", rungs, Model(answer))
    assert allowed.champion["controller"] and allowed.outcome["mean"] == 4
    assert "This design is a controller" in (allowed.out / "report.html").read_text()
    ruled_out = search(task, tmp_path / "ruled out", rungs, model := Model(answer), controllers=False)
    assert [row["status"] for row in ruled_out.designs] == ["controller", "ok"] and ruled_out.champion[
        "controller"
    ] is False
    assert "is ruled out" in model.questions[0].system
