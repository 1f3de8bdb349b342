import dataclasses
from typing import get_args

import numpy as np
import pytest
from claude_mock import GOOD
from entries import entry, hypothesis, learning, with_results

from farl_jax.methods.farl.reports import report
from farl_jax.proposers.diagnosis_request import DiagnosisRequest, Suggestion
from farl_jax.proposers.examiner import Payments
from farl_jax.proposers.field_table import _start_text
from farl_jax.proposers.prompting import (
    MAX_PROMPT_CHARACTERS,
    _latest_loser,
    design_prompt,
    inquiry_prompt,
    system_prompt,
)
from farl_jax.proposers.request import Finding, Operator, Proposal, Repair
from farl_jax.proposers.term_statistics import agreement, term_statistics, until_stop
from farl_jax.runs.entries import Origin, Prediction, Refusal
from farl_jax.runs.episodes import Episodes


def request_prompt(request, beside=(), written=()):
    return design_prompt([request], beside, [written]).text


def test_prompts_carry_fields_and_evidence_but_no_task_name(ask):
    parent = entry(GOOD, 500, [0.625], terms={"alive": 0.875})
    request = ask("doorkey", "mutate", 2, [parent], hint="{{ 1 + 1 }} é")
    system, prompt = system_prompt(request.evidence), request_prompt(request)
    assert "| objects | (7, 7) | obs[0:145:3] * 10 |" in system and "5 toggle" in system
    assert system.rstrip().endswith("{{ 1 + 1 }} é")
    assert "doorkey" not in (system + prompt).lower() and "has_key" not in system
    assert all(
        text in prompt
        for text in (GOOD.strip(), "0.625", "term alive, unweighted mean a step: 0.875", "Write 2 designs")
    )


def test_each_operator_has_its_own_instruction_and_a_plain_prompt_shows_its_parents_alone(ask):
    parent = entry(GOOD + "# ```", 500, [0.625], terms={"alive": 0.875})
    request = dataclasses.replace(ask("cartpole", parents=[parent]), plain=True, fixed_learner=True)
    prompts = {request_prompt(dataclasses.replace(request, operator=name)) for name in get_args(Operator)}
    assert len(prompts) == 12
    for prompt in prompts:
        assert "0.875 (most 0.875, mean 0.875, least 0.875)" in prompt and f"````python\n{GOOD}# ```\n````" in prompt
        assert "Results so far" not in prompt and "optimiser" not in prompt


@pytest.mark.parametrize(("changes", "prompts"), [({}, 3), ({"plain": True}, 1), ({"diverse": False}, 1)])
def test_twin_requests_lean_apart_unless_the_method_samples_them_alike(ask, changes, prompts):
    twins = [dataclasses.replace(ask("cartpole"), seed=(i,), **changes) for i in range(3)]
    assert len({request_prompt(request, twins) for request in twins}) == prompts
    assert "beside you" not in request_prompt(twins[0], [twins[0], dataclasses.replace(twins[1], operator="cross")])


def test_a_finding_names_the_hyperparameters_that_its_test_changed(ask):
    found = hypothesis(axis="hyperparameters")
    learner = dataclasses.replace(found.reference.learner, gamma=0.5)
    found = dataclasses.replace(found, treatment=dataclasses.replace(found.reference, learner=learner))
    prompt = request_prompt(ask("cartpole", lessons=[Finding(found, True)]))
    assert "A change of hyperparameters (gamma=0.5) to design" in prompt


@pytest.mark.parametrize("kind", ["request", "rest", "repair", "inquiry"])
def test_a_prompt_stays_within_its_size_however_long_the_run(ask, kind):
    source, text = "x" * 100_000, "y" * 600
    large = entry(source, 500, [0.5] * 1000, terms={f"{text}{i}": 1.0 for i in range(32)})
    design = dataclasses.replace(large.design, observation=source, weights=large.lanes[0].result.curve[0].terms)
    large = dataclasses.replace(large, design=design, origin=Origin("fresh", prediction=Prediction(*[text] * 8)))
    found = hypothesis(claim=text, prediction=text, kind=text)
    request = ask("cartpole", "cross", 8, [large] * 500, lessons=[Finding(found, True)] * 500)
    request = dataclasses.replace(
        request, others=request.parents, failures=(Refusal(source, source),) * 500, observation=source
    )
    if kind == "inquiry":
        reports, others = (report(large, []),) * 3, (Suggestion("a", found.explanation, None),) * 500
        asked = (request.evidence, request.learners, ("learner",), 1, (0,), others)
        prompt = inquiry_prompt(DiagnosisRequest("critic", 6, reports, *asked)).text
    else:
        repair = Repair(Proposal(source, source, source), source) if kind == "repair" else None
        written = [Proposal(source, "ppo", rationale=text)] * 7 * (kind == "rest")
        prompt = request_prompt(dataclasses.replace(request, repair=repair), written=written)
    # The rest is room for the schema, for studies of the parents, and for a longer table of results.
    assert 60_000 < len(prompt) < MAX_PROMPT_CHARACTERS - 60_000 and "# Reply" in prompt


def test_a_line_has_a_designs_change_its_result_at_each_length_and_a_collapse(ask):
    parent = entry("a", 100, [0.38], terms={"reach": 1.0})
    longer = dataclasses.replace(learning("a", 0.21, [0] * 4), steps=400, wave=1)
    curve = [
        dataclasses.replace(p, outcome=y, learner_metrics={"kl": kl})
        for p, y, kl in zip(longer.results[0].curve, [0.1, 0.4, 0.1, 0.1], [1, 1, 7, 1], strict=True)
    ]
    child = entry("b", 100, [None], learner=parent.design.learner.replace(gamma=0.5), wave=1)
    child = dataclasses.replace(child, origin=Origin("mutate", (parent.design.id,), "a shorter | horizon"))
    request = ask("cartpole", parents=[])
    evidence = dataclasses.replace(request.evidence, history=[parent, with_results(longer, curve=curve), child])
    prompt = request_prompt(dataclasses.replace(request, evidence=evidence))
    assert "100: 0.38; 400: 0.21 | 0.1, 0.1; it collapsed, with kl 7" in prompt
    assert (
        f"mutate of {parent.design.id}" in prompt
        and "gamma=0.5 | a shorter / horizon | 100: nonfinite_learner" in prompt
    )


def test_steps_after_a_rewards_own_end_are_not_counted():
    steps = np.zeros((5, 1))
    episodes = Episodes(steps, steps, steps, np.array([3, 2]), np.array([1.0, 0]), np.zeros((2, 0)))
    cut = until_stop(Payments(episodes, {"rest": np.array([1.0, 2, 90, 3, 4])}, np.array([0, 1, 1, 0, 0], bool)))
    assert cut.episodes.length.tolist() == [2, 2]
    assert term_statistics(cut, {"rest": 2})[0][1:] == (5, pytest.approx(5**0.5), 1)


def test_a_smooth_term_that_is_as_good_as_zero_does_not_fire():
    steps = np.zeros((2, 1))
    episodes = Episodes(steps, steps, steps, np.array([2]), np.zeros(1), np.zeros((1, 0)))
    terms = {"far": np.array([1e-17, 1e-15]), "small": np.array([1e-5, 0])}
    assert [term.fires for term in term_statistics(Payments(episodes, terms, np.zeros(2, bool)), {})] == [0, 0.5, 0.5]


def test_agreement_counts_the_pairs_of_unequal_episodes():
    assert agreement(np.array([3.0, 1, 1]), np.array([1.0, 1, 0])) == (0.75, 2)
    assert agreement(np.array([3.0, 1]), np.ones(2)) is None


def test_beside_a_warm_started_parent_the_best_design_that_learned_alone_is_shown(ask):
    alone, warm = entry("a", 100, [0.2]), entry("b", 100, [0.9])
    warm = dataclasses.replace(warm, lanes=[dataclasses.replace(warm.lanes[0], inherited_from="a")])
    request = ask("cartpole", "mutate", 1, [warm, alone])
    heading = f"# The best design that learned alone, {alone.design.id}"
    assert heading in request_prompt(dataclasses.replace(request, parents=(warm,)))
    assert heading not in request_prompt(request)


def test_a_line_counts_the_steps_of_all_the_ancestors_whose_weights_it_has(ask):
    family = [entry("a", 100, [0.2])]
    for source in "bc":
        child = entry(source, 100, [0.5])
        lanes = [dataclasses.replace(child.lanes[0], inherited_from=family[-1].design.id)]
        family.append(dataclasses.replace(child, lanes=lanes))
    request = ask("cartpole", parents=[])
    prompt = request_prompt(
        dataclasses.replace(request, evidence=dataclasses.replace(request.evidence, history=family))
    )
    assert "| 100 after 100 inherited: 0.5 |" in prompt and "| 100 after 200 inherited: 0.5 |" in prompt


def test_the_last_waves_best_change_that_is_no_parent_is_studied(ask):
    def child(source, score, operator, wave):
        return dataclasses.replace(entry(source, 100, [score], wave=wave), origin=Origin(operator, ("a",)))

    entries = [child("a", 0.9, "mutate", 2), child("b", 0.8, "mutate", 1), child("c", 0.7, "tune", 2)]
    entries += [child("d", 0.6, "cross", 2), child("e", 0.5, "mutate", 2)]
    evidence = dataclasses.replace(ask("cartpole").evidence, entries=entries, history=entries)
    assert _latest_loser(evidence, entries[:1]) == [entries[3]]


def test_the_starts_of_a_field_show_two_places_apart():
    starts = np.column_stack([np.r_[np.linspace(-2, -1.5, 9), np.linspace(1.5, 2, 9)], np.full(18, 3)])
    assert _start_text(starts) == "-2 to -1.5 or 1.5 to 2; 3"


def test_noise_near_a_high_outcome_is_no_collapse(ask):
    steady = learning("a", 0.9, [0] * 4)
    curve = [
        dataclasses.replace(p, outcome=y, learner_metrics={"kl": 1})
        for p, y in zip(steady.results[0].curve, [0.9, 0.92, 0.9, 0.89], strict=True)
    ]
    request = ask("cartpole", parents=[with_results(steady, curve=curve)])
    assert "| Design |" in (prompt := request_prompt(request)) and "collapsed" not in prompt
