"""Checks that a hypothesis's test is valid, and gives its verdict (FARL paper, D.2 and D.4).

A test compares two designs, its arms, on the same seeds: a reference, and a treatment that differs on one axis. The
controller checks the arms before they train, and `FarlStrategy.tell` calls `record_test` afterwards.
"""

import dataclasses
from collections.abc import Sequence

from farl_jax.designs.design import Design
from farl_jax.designs.results import LaneResult
from farl_jax.learners.settings import tunable_settings
from farl_jax.methods.farl.learning_curves import learner_fault
from farl_jax.proposers.request import MILESTONE, OUTCOME, TRAINING_OUTCOME
from farl_jax.runs.entries import Entry
from farl_jax.runs.hypotheses import Axis, Explanation, Hypothesis, HypothesisTest, State, Verdict

MAX_ATTEMPTS = 3  # A hypothesis that is still undecided after this many tests is exhausted.


def verdict(reference: Sequence[float], treatment: Sequence[float]) -> Verdict:
    """Return the verdict on the claim that the treatment raises a metric, given both arms' values for each seed.

    It is inconclusive unless a strict majority of the paired differences, and at least two, have the sign of their
    mean.
    """
    differences = [round(after - before, 9) for before, after in zip(reference, treatment, strict=True)]
    mean, majority = round(sum(differences), 9), max(2, len(differences) // 2 + 1)
    if mean > 0 and sum(difference > 0 for difference in differences) >= majority:
        return "supported"
    if mean < 0 and sum(difference < 0 for difference in differences) >= majority:
        return "falsified"
    return "inconclusive"


def state_after(verdicts: Sequence[Verdict]) -> State:
    """Return a hypothesis's state after these verdicts, which are ordered oldest first.

    Conflicting verdicts leave it undecided. It is weakened if it was supported but its latest test was inconclusive.
    """
    decided = {verdict for verdict in verdicts if verdict != "inconclusive"}
    if len(decided) != 1:
        return "exhausted" if len(verdicts) >= MAX_ATTEMPTS else "inconclusive"
    return "weakened" if decided == {"supported"} and verdicts[-1] != "supported" else decided.pop()


def changed_axes(reference: Design, treatment: Design, steps: int) -> set[Axis]:
    """Return the axes on which two designs would differ in a training of `steps` steps.

    A different learner counts as one change, although it brings its own network and hyperparameters.
    """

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
    """Return the reason why these two designs cannot test the explanation, or None if they can."""
    axes = changed_axes(reference, treatment, steps)
    if axes != {explanation.axis}:
        return f"the arms differ in {' and '.join(sorted(axes)) or 'nothing'}, not in the {explanation.axis} alone"
    lengths = {(design.learner.episode_limit, design.shortens_episodes) for design in (reference, treatment)}
    if explanation.metric == TRAINING_OUTCOME and len(lengths) > 1:
        return "the arms' training episodes differ in length, so their curves do not compare"
    return None


def execution_fault(reference: Entry, treatment: Entry) -> str | None:
    """Return the reason why the arms' training was not a valid comparison, or None if it was."""
    if [lane.seed for lane in reference.lanes] != [lane.seed for lane in treatment.lanes]:
        return "the arms trained on different seeds"
    for name, entry in (("reference", reference), ("treatment", treatment)):
        if entry.status != "ok":
            return f"the {name} failed ({entry.status})"
        if min(result.trained_steps for result in entry.results) < max(reference.steps, treatment.steps):
            return f"the {name} trained for fewer steps than the other arm"
        if fault := learner_fault(entry):
            return f"in the {name}, {fault}"
        if entry.design.relay and not any(result.handoffs for result in entry.results):
            return f"the {name}'s relay never handed over"
    if _curve_values(reference) == _curve_values(treatment):
        return "the change left training exactly as it was"
    return None


def measure(result: LaneResult, metric: str) -> float | None:
    """Return a lane's value of a hypothesis's metric, or None if the lane has no score."""
    if result.score is None:
        return None
    if metric in (OUTCOME, TRAINING_OUTCOME):
        return result.score.mean if metric == OUTCOME else result.training_outcome
    return result.score.rate(metric.removeprefix(MILESTONE))


def record_test(hypothesis: Hypothesis, reference: Entry, treatment: Entry) -> Hypothesis:
    """Return the hypothesis with this comparison added to its tests, and with its state updated.

    A comparison with a binding or execution fault is recorded as inconclusive.
    """
    explanation = hypothesis.explanation
    fault = binding_fault(explanation, reference.design, treatment.design, treatment.steps)
    fault = fault or execution_fault(reference, treatment)
    before, after = (
        tuple(measure(result, explanation.metric) for result in arm.results) for arm in (reference, treatment)
    )
    new_verdict = "inconclusive" if fault else verdict(before, after)  # type: ignore[arg-type]
    wave, seeds = max(reference.wave, treatment.wave), tuple(lane.seed for lane in treatment.lanes)
    tests = (*hypothesis.tests, HypothesisTest(wave, treatment.steps, seeds, before, after, new_verdict, fault))
    return dataclasses.replace(hypothesis, tests=tests, state=state_after([test.verdict for test in tests]))


def _curve_values(entry: Entry) -> list[object]:
    return [(point.outcome, point.length, point.learner_metrics) for result in entry.results for point in result.curve]
