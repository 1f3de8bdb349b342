"""Verdicts (D.2, D.4): whether a comparison ran as it was bound, and what it then says."""

import dataclasses
from collections.abc import Sequence

from farl_jax.designs.design import Design
from farl_jax.designs.results import LaneResult
from farl_jax.learners.settings import tunable_settings
from farl_jax.methods.farl.learning_curves import learner_fault
from farl_jax.proposers.request import MILESTONE, OUTCOME, TRAINING_OUTCOME
from farl_jax.runs.entries import Entry
from farl_jax.runs.hypotheses import Axis, Comparison, Explanation, Hypothesis, State, Verdict

MOST_ATTEMPTS = 3


def verdict(reference: Sequence[float], treatment: Sequence[float]) -> Verdict:
    """The mean difference and a strict majority of at least two paired seeds must agree."""
    differences = [round(after - before, 9) for before, after in zip(reference, treatment, strict=True)]
    mean, majority = round(sum(differences), 9), max(2, len(differences) // 2 + 1)
    if mean > 0 and sum(difference > 0 for difference in differences) >= majority:
        return "supported"
    if mean < 0 and sum(difference < 0 for difference in differences) >= majority:
        return "falsified"
    return "inconclusive"


def state_after(verdicts: Sequence[Verdict]) -> State:
    """Conflicting comparisons leave a question open, and support that fails to repeat is weakened."""
    decided = {verdict for verdict in verdicts if verdict != "inconclusive"}
    if len(decided) != 1:
        return "exhausted" if len(verdicts) >= MOST_ATTEMPTS else "inconclusive"
    return "weakened" if decided == {"supported"} and verdicts[-1] != "supported" else decided.pop()


def changed_axes(reference: Design, treatment: Design, steps: int) -> set[Axis]:
    """Where two designs differ as they would run. Another learner brings its own network and settings."""

    def weights(design: Design) -> dict[str, float]:
        return {name: weight for name, weight in design.weights.items() if weight != 1}

    def exploration(design: Design) -> object:
        return reference.learner.with_profile(design.exploration.profile, steps), design.exploration.novelty

    before, after = reference.learner, treatment.learner
    differs: dict[Axis, bool] = {
        "observation": reference.observation != treatment.observation,
        "reward": (reference.reward, weights(reference)) != (treatment.reward, weights(treatment)),
        "learner": before.name != after.name,
        "network": before.name == after.name and before.hidden != after.hidden,
        "hyperparameters": before.name == after.name and tunable_settings(before) != tunable_settings(after),
        "exploration": exploration(reference) != exploration(treatment),
        "relay": reference.relay != treatment.relay,
    }
    return {axis for axis, changed in differs.items() if changed}


def binding_fault(explanation: Explanation, reference: Design, treatment: Design, steps: int) -> str | None:
    """Why these two designs cannot test the explanation, if so."""
    axes = changed_axes(reference, treatment, steps)
    if axes != {explanation.axis}:
        return f"the arms differ in {' and '.join(sorted(axes)) or 'nothing'}, not in the {explanation.axis} alone"
    if explanation.metric == TRAINING_OUTCOME and reference.learner.episode_limit != treatment.learner.episode_limit:
        return "the arms' training episodes differ in length, so their curves do not compare"
    return None


def execution_fault(reference: Entry, treatment: Entry) -> str | None:
    """Why the two entries are not the contrast that was asked for, if so."""
    if [lane.seed for lane in reference.lanes] != [lane.seed for lane in treatment.lanes]:
        return "the arms trained on different seeds"
    for name, entry in (("reference", reference), ("treatment", treatment)):
        if entry.status != "ok":
            return f"the {name} failed ({entry.status})"
        if min(result.trained_steps for result in entry.results) < max(reference.steps, treatment.steps):
            return f"the {name} did not train to the other's depth"
        if fault := learner_fault(entry):
            return f"in the {name}, {fault}"
        if entry.design.relay and not any(result.handoffs for result in entry.results):
            return f"the {name}'s relay never handed over"
    if _course(reference) == _course(treatment):
        return "the change left training exactly as it was"
    return None


def measure(result: LaneResult, metric: str) -> float | None:
    if result.score is None:
        return None
    if metric in (OUTCOME, TRAINING_OUTCOME):
        return result.score.mean if metric == OUTCOME else result.training_outcome
    return result.score.rate(metric.removeprefix(MILESTONE))


def judged(hypothesis: Hypothesis, reference: Entry, treatment: Entry) -> Hypothesis:
    told = hypothesis.explanation
    fault = binding_fault(told, reference.design, treatment.design, treatment.steps)
    fault = fault or execution_fault(reference, treatment)
    before, after = (tuple(measure(result, told.metric) for result in arm.results) for arm in (reference, treatment))
    found = "inconclusive" if fault else verdict(before, after)  # type: ignore[arg-type]
    wave, seeds = max(reference.wave, treatment.wave), tuple(lane.seed for lane in treatment.lanes)
    tests = (*hypothesis.tests, Comparison(wave, treatment.steps, seeds, before, after, found, fault))
    return dataclasses.replace(hypothesis, tests=tests, state=state_after([test.verdict for test in tests]))


def _course(entry: Entry) -> list[object]:
    return [(point.outcome, point.length, point.learner_metrics) for result in entry.results for point in result.curve]
