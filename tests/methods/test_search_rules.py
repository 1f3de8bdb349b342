"""Sensing, learning dynamics, retention, coverage, the bank, tuning and sources, on literal numbers."""

import dataclasses
import math
from collections import Counter

import numpy as np
import pytest
from entries import entry, learning, with_results

from farl_jax.learners import PPO, SAC
from farl_jax.methods.farl import bank, coverage, frontier, learning_curves, retention, sensing, tuning
from farl_jax.methods.farl.slots import WaveSlots
from farl_jax.runs.entries import Origin, Prediction

FLAT, RISING = [1, 1, 1, 1], [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("last", "stable"),
    [
        (([10.5, 1.0, 0], 20.9, (0.54,)), True),
        (([10, 1.2, 0], 20, (0.5,)), False),
        (([10, 1, 0], 21.1, (0.5,)), False),
        (([10, 1, 0], 20, (0.56,)), False),
    ],
)
def test_sensing_stops_when_a_chunk_after_the_second_changes_little(last, stable):
    before, now = (
        sensing.ChunkStatistics(np.array([10, 1, 0]), 20, (0.5,)),
        sensing.ChunkStatistics(np.array(last[0]), *last[1:]),
    )
    assert sensing.is_stable([before, before, now]) == stable and not sensing.is_stable([before, now])


def test_training_improvement():
    assert learning_curves.gain([0, 2, 9, 9, 9, 9, 4, 6]) == pytest.approx((5 - 1) / 9)
    assert learning_curves.gain([0.1, 0, 0, 0.3]) == pytest.approx(0.2)
    assert learning_curves.gain([-200, -200, -190, -190]) == pytest.approx(0.05)
    assert learning_curves.gain([1, None, math.inf, 2, 3]) is None


def test_windows():
    assert [learning_curves.window(n) for n in (1, 8, 30, 40, 400)] == [1, 4, 10, 10, 100]
    curve = learning("a", 0, [0] * 10, m=[0, 0.1, 0.2, 0, 0, 0, 0, 0.6, 0.8, 1]).results[0].curve
    assert learning_curves.window_rates(curve, "m") == pytest.approx((20 / 250, 210 / 250, 1000))


@pytest.mark.parametrize(
    ("early", "late", "episodes", "expected"),
    [
        (0, 1, 39, "inconclusive"),
        (0, 1, 40, "rising"),
        (0.2, 0.38, 400, "rising"),  # 0.18 - 1.96 * sqrt(0.3956 / 100) = 0.057
        (0.2, 0.37, 400, "inconclusive"),  # 0.047
        (0.38, 0.2, 400, "collapse"),
        (0.5, 0.54, 400, "plateau"),
        (0, 0, 400, "plateau"),
        (0.5, 0.54, 40_000, "inconclusive"),  # small, but zero lies outside the band
    ],
)
def test_milestone_dynamics(early, late, episodes, expected):
    assert learning_curves.trend(early, late, episodes) == expected


def test_a_wide_range_of_seeds_comes_before_their_majority():
    assert learning_curves.across_seeds(["rising"] * 3, [0.3, 0.5, 0.65]) == "high_variance"
    assert learning_curves.across_seeds(["rising", "rising", "plateau"], [0.3, 0.5, 0.64]) == "rising"
    assert learning_curves.across_seeds(["rising", "plateau"], [0.3, 0.3]) == "inconclusive"


def test_a_reward_is_farmed_when_it_pays_without_outcome_or_stage():
    assert learning_curves.is_farmed(learning("a", 0, RISING, m=[0.5] * 4))
    assert not learning_curves.is_farmed(learning("a", 0, RISING, m=[0, 0, 0.5, 0.9]))
    assert not learning_curves.is_farmed(learning("a", 0.1, RISING))
    assert not learning_curves.is_farmed(learning("a", 0, [-4, -3, -2, -1]))


def test_a_learner_is_at_fault_when_it_diverges_or_stands_still():
    sound = entry("a", 10, [1])
    assert learning_curves.learner_fault(with_results(sound, drift=0.01)) is None
    assert "did not move" in learning_curves.learner_fault(with_results(sound, drift=1e-6))
    assert "no update" in learning_curves.learner_fault(with_results(sound, drift=0.0, curve=[]))
    assert "diverged" in learning_curves.learner_fault(entry("a", 10, [1, None]))


def test_unbounded_scores_compete_by_half_a_standard_error():
    assert retention.score_interval([7, 7, 7, 15]) == (8, 10)
    scores = [[7, 7, 7, 15], [5, 5, 5, 13], [4, 4, 4, 12], [-50, -50]]
    assert retention.competitive(scores, bounded=False) == [True, True, False, True]
    assert retention.competitive([[0, 1e-9], [0, 1e-13]], bounded=True) == [True, False]


def test_each_reason_for_retention_gets_its_turn():
    shallow = dataclasses.replace(
        learning("g", 0, [0] * 4, m=[0] * 4), origin=Origin("", prediction=Prediction("", min_steps=11))
    )
    entries = [
        *(learning(name, score, FLAT, m=[1] * 4) for name, score in zip("abc", (0.9, 0.5, 0.1), strict=True)),
        learning("d", 0, [-3, -2, -1, 0], m=[0] * 4),  # only its return improves
        learning("e", 0, FLAT, m=[0, 0, 0.2, 0.6]),
        learning("f", 0, [0] * 4, m=[0] * 4),  # a control
        shallow,
        learning("h", 0, [0] * 4, m=[0.5] * 4),  # a plateau
        learning("i", 0, RISING, m=[0] * 4),  # farmed
    ]
    kept = retention.retained(entries, True, needed={entries[5].design.id})
    assert " ".join(entry.design.reward + reason[0] for entry, reason in kept) == "ac bc ep fe cc dp ge"
    assert [entry.design.reward for entry, _ in retention.top_third(entries[:7])] == ["a", "b", "c"]


def test_a_requested_stage_comes_before_the_furthest():
    plain = learning("a", 0, [0] * 4, near=[0, 0, 0.5, 0.9], far=[0.1] * 4)
    aimed = dataclasses.replace(plain, origin=Origin("", prediction=Prediction("", metric="milestone:near")))
    assert retention.potential(plain) is None and retention.potential(aimed)


def test_coverage_takes_the_most_uncovered_and_then_the_least_represented():
    def keys(text):
        return coverage.keys(coverage.Traits(*text))

    trained = Counter(keys("prfn"))
    assert len(trained) == 7 + 6
    assert coverage.next_to_cover([keys("prfn"), keys("srfn"), keys("sagn"), keys("sage")], trained) == 3
    assert coverage.next_to_cover([keys("prfn"), keys("srfn"), keys("pafn")], trained) == 1
    trained.update([*keys("prfn"), *keys("srfn")])
    assert coverage.next_to_cover([keys("prfn"), keys("srfn")], trained) == 1


def test_a_depleted_pool_is_replenished_with_the_best_archived_components():
    designs = [entry(name, 10, [0]).candidate for name in "abcd"]

    def pool(active, revive=True):
        found = bank.pool(bank.components("reward", designs, {designs[i].design.id for i in active}), revive)
        return [(component.source, component.status) for component in found]

    assert pool([]) == [("a", "revived"), ("b", "revived")]
    assert pool([2]) == [("c", "active"), ("a", "revived")]
    assert pool([2, 3]) == [("c", "active"), ("d", "active")]
    assert pool([2], revive=False) == [("c", "active")]


def test_a_slate_takes_both_arms_or_neither():
    slots = WaveSlots(size=3, populations=2)
    a, b, c, d = (
        (entry(n, 1, [0], x).candidate, "")
        for n, x in zip("abcd", [PPO(), SAC(), PPO(hidden=(8,)), PPO()], strict=True)
    )
    assert slots.add(a) and not slots.add(b, c) and slots.free == 2
    assert slots.add(a, b) and not slots.add(c) and slots.add(d) and slots.free == 0


def test_contraction_halves_the_support_around_the_best_trial():
    assert tuning.contracted(tuning.SearchRange(1e-4, 1, True), 1e-2)[:2] == pytest.approx((1e-3, 1e-1))
    assert tuning.contracted(tuning.SearchRange(0.9, 0.98, False), 0.97)[:2] == pytest.approx((0.95, 0.98))


@pytest.mark.parametrize(
    ("scores", "frontier_open", "expected"),
    [([1, 2], False, True), ([1, 1], False, True), ([0, 0], False, False), ([1, 2], True, False), ([1], False, False)],
)
def test_contraction_needs_evidence(scores, frontier_open, expected):
    assert tuning.may_contract(scores, frontier_open) == expected


def test_each_kind_of_learner_has_its_own_domain_unless_one_is_proposed():
    on, off = entry("a", 10, [1], terms={"x": 1, "_logged": 1}), entry("a", 10, [1], SAC())
    assert list(tuning.domain_of(on)) == ["learning_rate", "gamma", "entropy_coefficient", "gae_lambda", "weight of x"]
    assert tuning.domain_of(entry("a", 10, [1], SAC(tau=0.01)))["tau"] == (0.005, 0.02, True)
    own = tuning.domain_of(entry("a", 10, [1], PPO(gamma=0.1, entropy_coefficient=0)))
    assert own["gamma"].low == 0.1 and own["entropy_coefficient"] == PPO().search_space["entropy_coefficient"]
    proposed = dataclasses.replace(off, origin=Origin("", domain={"gamma": (0.5, 0.6)}))
    assert tuning.domain_of(proposed) == {"gamma": (0.5, 0.6, False), "weight of total": tuning.WEIGHTS}


def test_tpe_follows_the_evidence_and_keeps_every_sign():
    """Other rewards did best at a high learning rate, and this one with a low weight."""
    others = [
        entry(f"r{i}", 10, [i], PPO(learning_rate=r)) for i, r in enumerate(np.geomspace(1e-4, 3e-3, 20).tolist())
    ]
    drawn = tuning.tune_design(others[0], others, False, iteration=1, count=12)
    assert np.median([design.learner.learning_rate for design in drawn]) > 1.2e-3
    assert (
        drawn
        == tuning.tune_design(others[0], others, False, 1, 12)
        != tuning.tune_design(others[0], others, False, 2, 12)
    )
    assert {design.reward for design in drawn} == {"r0"} and len({design.id for design in drawn}) == 12

    own = [entry("a", 10, [-weight]) for weight in (0.4, 1, 2.5)]
    own = [dataclasses.replace(e, design=dataclasses.replace(e.design, weights={"total": -e.score})) for e in own]
    weights = [design.weights["total"] for design in tuning.tune_design(own[0], own, False, 1, 12)]
    assert min(weights) >= 1 / 3 and max(weights) <= 0.4 * 3**0.5


def test_sources_go_by_reliability_and_a_trial_needs_less_than_routine():
    def rates(door):
        return {"key": [1] * 4, "door": door, "exit": [0] * 4}

    lucky, steady = (
        learning("a", 0, FLAT, **rates([0, 0, 0, 0.02])),
        learning("b", 0, FLAT, 2, **rates([0, 0.5, 0.6, 0.7])),
    )
    never = learning("c", 0, FLAT, **rates([0] * 4))
    assert [source.entry for source in frontier.sources([never, lucky, steady], "door", False)] == [steady, lucky]
    assert [source.entry for source in frontier.sources([never, lucky, steady], "door", True)] == [steady]
    assert frontier.frontier(never) == "door"
    assert [frontier.relay_milestone(never, others) for others in ([], [lucky], [steady])] == [None, "key", "door"]


def test_every_fourth_allocation_goes_to_a_weaker_source():
    assert [frontier.source_rank(3, i) for i in range(12)] == [0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 1]
    assert frontier.source_rank(1, 3) == 0
