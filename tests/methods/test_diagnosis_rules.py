"""Verdicts and memory, on literal numbers."""

import dataclasses

import pytest
from entries import CONDITIONS, entry, hypothesis, with_results

from farl_jax.designs.design import RAW_OBSERVATION, Design, Exploration, Relay
from farl_jax.learners import A2C, PPO, SAC
from farl_jax.methods.farl import scientific_memory, verdicts
from farl_jax.runs.hypotheses import Conditions, HypothesisTest


@pytest.mark.parametrize(
    ("reference", "treatment", "expected"),
    [
        ([0.67, 97.33, 74.67], [1.33, 92.33, 12.33], "falsified"),  # the paper's Table A21, iteration 12
        ([1, 2, 3], [2, 3, 2], "supported"),
        ([1, 2, 9], [2, 3, 0], "inconclusive"),  # most seeds rise, and the mean falls
        ([1, 2, 3], [9, 1, 2], "inconclusive"),
        ([1, 1, 1, 1], [2, 2, 1, 1], "inconclusive"),  # half is no majority
        ([0], [1], "inconclusive"),
        ([0.3, 0.3], [0.1 + 0.2, 0.1 + 0.2], "inconclusive"),
    ],
)
def test_a_verdict_needs_the_mean_and_a_strict_majority(reference, treatment, expected):
    assert verdicts.verdict(reference, treatment) == expected


@pytest.mark.parametrize(
    ("history", "state"),
    [
        ("s", "supported"),
        ("is", "supported"),
        ("si", "weakened"),
        ("fi", "falsified"),
        ("sf", "inconclusive"),
        ("ii", "inconclusive"),
        ("iii", "exhausted"),
    ],
)
def test_states_follow_the_verdicts(history, state):
    names = {"s": "supported", "f": "falsified", "i": "inconclusive"}
    assert verdicts.state_after([names[letter] for letter in history]) == state


@pytest.mark.parametrize(
    ("learner", "change", "axes"),
    [
        (PPO(), {"weights": {"a": 1.0}}, set()),
        (PPO(), {"weights": {"a": 0.0}, "observation": "o"}, {"reward", "observation"}),
        (PPO(), {"learner": SAC(gamma=0.5)}, {"learner"}),
        (PPO(), {"learner": PPO(gamma=0.5, hidden=(8,))}, {"hyperparameters", "network"}),
        (PPO(), {"exploration": Exploration("coverage")}, {"exploration"}),
        (A2C(), {"exploration": Exploration("coverage")}, set()),
        (PPO(entropy_coefficient=0.02), {"exploration": Exploration("entropy")}, set()),
    ],
)
def test_axes_differ_as_the_designs_would_run(learner, change, axes):
    design = Design(RAW_OBSERVATION, "a", learner)
    assert verdicts.changed_axes(design, dataclasses.replace(design, **change), 10_000) == axes


def arms(found, **results):
    reference, treatment = entry("", 10, [1, 2], curve=0.1), with_results(entry("", 10, [5, 6], curve=0.2), **results)
    return dataclasses.replace(reference, design=found.reference), dataclasses.replace(
        treatment, design=found.treatment
    )


def test_a_contrast_that_ran_gets_its_verdict():
    tested = verdicts.record_test(hypothesis(), *arms(hypothesis()))
    assert (tested.state, tested.tests) == ("supported", (HypothesisTest(0, 10, (0, 1), (1, 2), (5, 6), "supported"),))


@pytest.mark.parametrize(
    ("found", "results", "fault"),
    [
        (hypothesis(), {"status": "nonfinite_simulator", "score": None}, "the treatment failed"),
        (hypothesis(), {"trained_steps": 9}, "trained for fewer steps"),
        (hypothesis(), {"drift": 0.0}, "did not move"),
        (hypothesis(), {"curve": entry("", 10, [0], curve=0.1).results[0].curve}, "exactly as it was"),
        (hypothesis("observation"), {}, "differ in reward, not in the observation"),
        (hypothesis("relay", {"relay": Relay("m", "r", "s", "o", PPO())}), {}, "never handed over"),
        (hypothesis("hyperparameters", {"learner": PPO(episode_limit=5)}, metric="training_outcome"), {}, "length"),
    ],
)
def test_a_contrast_that_did_not_run_decides_nothing(found, results, fault):
    tested = verdicts.record_test(found, *arms(found, **results))
    assert tested.state == "inconclusive" and fault in tested.tests[0].fault


def test_arms_on_other_seeds_are_not_paired():
    reference, treatment = arms(hypothesis())
    assert "seeds" in verdicts.execution_fault(reference, dataclasses.replace(treatment, lanes=treatment.lanes[::-1]))


def test_retrieval_is_by_state_then_recency_within_one_access_setting():
    states = ["exhausted", "supported", "falsified", "inconclusive", "proposed", "suspected", "supported", "proposed"]
    stored = [hypothesis(state=state, kind=str(i)) for i, state in enumerate(states)]
    stored += [
        hypothesis(state="falsified", kind="7"),
        dataclasses.replace(stored[1], conditions=Conditions("task", "available", "jax")),
        dataclasses.replace(stored[5], conditions=Conditions("other", "withheld", "jax")),
    ]
    lessons = scientific_memory.retrieve(stored, CONDITIONS, 16)
    assert "".join(found.explanation.kind + "*" * (not same) for found, same in lessons) == "615*543720"
    assert scientific_memory.retrieve(stored, CONDITIONS, 2) == lessons[:2]


def test_the_minimum_depth_guard_and_consumed_requests():
    found = hypothesis(min_steps=100)
    assert (
        scientific_memory.is_due(found, 100, (0, 1))
        and not scientific_memory.is_due(found, 99, (0, 1))
        and not scientific_memory.is_due(found, 100, (0,))
    )
    tested = dataclasses.replace(found, tests=(HypothesisTest(0, 200, (0, 1), (), (), "inconclusive"),))
    due = [
        scientific_memory.is_due(tested, *asked)
        for asked in [(200, (0, 1)), (100, (0, 1)), (201, (0, 1)), (200, (5, 6))]
    ]
    assert due == [False, False, True, True]


def test_tests_rank_by_value_then_explanations_then_cost_then_order():
    requests = [
        hypothesis("learner", {"learner": SAC()}, kind="a", value=2),
        hypothesis(change={"reward": "x"}, kind="b", value=2),
        hypothesis(change={"reward": "y"}, kind="c", value=2),
        hypothesis(change={"weights": {"t": 2.0}}, kind="d", value=2),
        hypothesis(change={"reward": "z"}, kind="e"),
        hypothesis(change={"reward": "z"}, kind="f"),
        hypothesis("hyperparameters", {"learner": PPO(gamma=0.5)}, kind="g", value=10, metric="milestone:lift"),
        hypothesis("observation", {"observation": "o"}, kind="h", metric="milestone:lift"),
    ]
    tests = scientific_memory.by_priority(requests, {requests[0].reference.id: "lift"})
    assert ["".join(found.explanation.kind for found in test) for test in tests] == ["h", "g", "ef", "d", "b", "c", "a"]


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ({"state": "supported", "confidence": 1.0}, 0.6 * 1.2),
        ({"state": "suspected", "confidence": 0.2, "value": 2}, 2 * 1.3 * 0.9),
        ({"state": "proposed", "falsifier": " "}, 0.25 * 0.75),
        ({"state": "inconclusive"}, 0.65),
        ({"state": "weakened", "change": {"learner": SAC()}}, 0.6 / 3),
        ({"state": "falsified"}, 0),
        ({"state": "exhausted"}, 0),
    ],
)
def test_the_fallback_score(stated, expected):
    assert scientific_memory.fallback_score(
        hypothesis(**{"change": {"weights": {"t": 2.0}}} | stated)
    ) == pytest.approx(expected)
