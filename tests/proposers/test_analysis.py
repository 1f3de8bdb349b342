"""What the built-in proposer reads from made-up episodes, in which the right answer is known."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from entries import entry

from farl_jax import UserError
from farl_jax.learners import PPO
from farl_jax.programs.contract import as_step
from farl_jax.programs.tracing import trace_functions
from farl_jax.proposers.builtin import recipe, rewards, signals, terms
from farl_jax.proposers.builtin.analysis import analyse
from farl_jax.proposers.builtin.events import best_cuts
from farl_jax.proposers.builtin.exploration import visit_counts
from farl_jax.proposers.builtin.features import Feature
from farl_jax.proposers.builtin.kinds import kind_of
from farl_jax.proposers.builtin.proposer import answer
from farl_jax.proposers.builtin.recipe import Term
from farl_jax.proposers.builtin.routes import route
from farl_jax.proposers.builtin.subgoals import successes
from farl_jax.proposers.request import Evidence, Request, TaskDescription
from farl_jax.runs.episodes import Episodes
from farl_jax.tasks.episodes import Transition
from farl_jax.tasks.interface import Box, Field, Interface

HORIZON = 40


def rng(seed=0):
    return np.random.default_rng(seed)


def episodes_of(paths, outcomes, milestones=None):
    """Each path holds an episode's observations, the first and the last included."""
    obs, next_obs = (np.concatenate([path[part] for path in paths], dtype=np.float32) for part in np.s_[:-1, 1:])
    flags = np.zeros((len(paths), 0), bool) if milestones is None else np.array(milestones)
    action = rng().uniform(-1, 1, (len(obs), 1)).astype(np.float32)
    return Episodes(obs, action, next_obs, np.array([len(p) - 1 for p in paths]), np.array(outcomes, float), flags)


def evidence_of(fields, episodes, milestones=()):
    interface = Interface(episodes.obs.shape[1], tuple(fields), Box(("a",)), "withheld")
    return Evidence(TaskDescription("", "", HORIZON, dict.fromkeys(milestones, ""), interface), episodes)


def walks(count, size, seed=0):
    return list(0.1 * rng(seed).normal(size=(count, HORIZON + 1, size)).cumsum(axis=1))


def points(*names):
    return [Field(name, [2 * i, 2 * i + 1], "") for i, name in enumerate(names)]


@pytest.mark.parametrize(
    ("field", "values", "kind"),
    [
        (Field("hand", [0, 1], "position, m"), [[0.5, 2.0]], "point"),
        (Field("cell", [0, 1], "on the grid"), [[3.0, 2.0]], "point"),
        (Field("drift", [0, 1], "of the boat, m/s"), [[0.5, 2.0]], "velocity"),
        (Field("craft_spin", [0, 1], ""), [[0.5, 2.0]], "angular_velocity"),
        (Field("theta_dot", 0, "rad/s"), [[0.5]], "angular_velocity"),
        (Field("pole", 0, "from upright, rad"), [[0.5]], "angle"),
        (Field("cos_angle", 0, ""), [[0.5]], "level"),
        (Field("facing", [0, 1], ""), [[0.6, 0.8]], "direction"),
        (Field("coins", 0, ""), [[3.0]], "count"),
        (Field("doors_open", [0, 1], ""), [[0.0, 1.0]], "count"),
        (Field("tool", 0, "", categories={"none": 0}), [[0.0]], "category"),
        (Field("velocity", [0, 1], "m/s", kind="point"), [[0.5, 2.0]], "point"),
    ],
)
def test_a_fields_kind_is_declared_or_inferred(field, values, kind):
    assert kind_of(field, np.array(values)) == kind


def test_an_unknown_kind_is_refused_by_name():
    with pytest.raises(UserError, match=r"'hand' has an unknown kind 'piont'\. Did you mean point"):
        Field("hand", 0, "", kind="piont")


def test_only_like_quantities_are_compared_and_axes_are_joined():
    fields = [*points("velocity", "angular_velocity", "goal"), Field("x", 6, ""), Field("y", 7, "")]
    analysis = analyse(evidence_of(fields, episodes_of(walks(8, 8), np.zeros(8))))
    assert [pair.name for pair in analysis.pairs] == ["goal_to_place"]
    assert analysis.pairs[0].offset.template == "jnp.array([{o}.x, {o}.y]) - {o}.goal"


def test_a_field_that_repeats_another_a_step_late_gives_no_features():
    paths = [np.hstack([path[1:], path[:-1]]) for path in walks(8, 2)]
    names = [f.name for f in analyse(evidence_of(points("hand", "before"), episodes_of(paths, np.zeros(8)))).features]
    assert names == ["hand_0", "hand_1", "hand_norm"]


def test_chains_run_from_the_mobile_point_over_the_moved_one_to_the_fixed_one():
    (hand,), place, thing = walks(1, 2), np.full((HORIZON + 1, 2), 0.5), np.full((HORIZON + 1, 2), 2.0)

    def found(fields, *columns):
        chains = analyse(evidence_of(fields, episodes_of([np.hstack(columns)], [0]))).chains
        return [(chain.reach.name, chain.carry and chain.carry.name) for chain in chains]

    fields = points("place", "hand", "thing")
    assert found(fields, place, hand, thing) == [("hand_to_place", None), ("hand_to_thing", None)]
    thing[30:] += 1
    assert found(fields, place, hand, thing) == [("hand_to_thing", "thing_to_place")]
    # Where the fields are offsets from the goal, the goal is the origin.
    assert found(points("hand", "thing"), hand - place, thing - place) == [("hand_to_thing", "thing_norm")]


def test_the_best_cut_separates_the_flagged_entries():
    scores, inside, outside = best_cuts(np.array([[1.0, 5, 2, 4], [3, 3, 3, 3]]), np.array([False, True, False, True]))
    assert (scores.tolist(), inside[0], outside[0]) == ([1, -1], 4, 2)


@pytest.mark.parametrize(
    ("outcomes", "lengths", "expected"),
    [
        ([0, 0, 1], [40, 40, 9], [2]),
        ([-40] * 5 + [-39, -30, -25, -12], [40] * 5 + [39, 30, 25, 12], [5, 6, 7, 8]),
        ([0, 0, 0, 0.2, 0.2, 0.2, 1], [40, 40, 40, 5, 5, 5, 30], [6]),
        ([0.3, -1.2, 4.1, 0.9, 2.2], [40] * 5, []),
        ([-33, -31, -2, 81, 90, 95], [40, 40, 40, 30, 20, 15], [3, 4, 5]),
        ([-33, -31, -2, 81, 90, 95], [9, 40, 40, 40, 40, 15], []),
        ([-40] * 4, [40] * 4, []),
    ],
)
def test_which_episodes_count_as_successes(outcomes, lengths, expected):
    episodes = episodes_of([np.zeros((length + 1, 1)) for length in lengths], outcomes)
    assert np.flatnonzero(successes(episodes, HORIZON)).tolist() == expected


def test_a_graded_outcome_is_restated_with_its_own_weights():
    paths = walks(60, 3)
    outcomes = [np.sum(2 * path[1:, 0] - 5 * path[1:, 2] ** 2) for path in paths]
    model = analyse(evidence_of([Field(n, i, "") for i, n in enumerate("abc")], episodes_of(paths, outcomes))).model
    fits = [{signal.name: round(weight, 2) for signal, weight in model.fit(4, rng(seed))} for seed in range(10)]
    assert fits.count({"a": 2, "c_deviation": -5}) >= 8


@pytest.fixture(scope="module")
def detour():
    """Random walks, and two episodes that pass a gate at (2, 0) and then end at (0, 1.5), by way of (2, 1.5)."""
    corners = np.array([[0, 0], [2, 0], [2, 1.5], [0, 1.5]])
    route = np.stack([np.interp(np.linspace(0, 3, 31), range(4), axis) for axis in corners.T], axis=1)
    paths = [*(0.3 * path for path in walks(30, 2)), route, route + 0.01, np.vstack([route[:12], route[[11] * 29]])]
    flags = [[False]] * 30 + [[True]] * 3
    return evidence_of(points("robot"), episodes_of(paths, [0] * 30 + [1, 1, 0], flags), ["gate"])


def test_two_successes_give_the_goals_place_and_the_route_to_it(detour):
    gate, success = analyse(detour).subgoals
    assert (gate.name, success.name) == ("gate", "success")
    ends = np.cumsum(detour.probe.length) - 1
    assert np.flatnonzero(success.events[0].signal.values).tolist() == ends[30:32].tolist()
    steadiest = max(success.guides, key=lambda guide: guide.steadiness)
    assert steadiest.feature.name == "robot_route_to_success" and steadiest.gap < -7


def test_the_source_of_places_and_routes_computes_their_values(detour):
    analysis, probe = analyse(detour), detour.probe
    found = [signals.change(guide.feature) for subgoal in analysis.subgoals for guide in subgoal.guides]
    step = as_step(
        detour.description.interface, Transition(probe.obs, probe.action, probe.next_obs, None, None, None, {}), {}
    )
    computed = jax.jit(jax.vmap(lambda step: [eval(s.code, {"jnp": jnp, "step": step}) for s in found]))(step)
    for signal, values in zip(found, computed, strict=True):
        np.testing.assert_allclose(values, signal.values, atol=1e-5, err_msg=signal.code)


def test_a_guide_pays_only_in_its_stage_and_goes_with_its_bonus(detour):
    analysis = analyse(detour)
    first, second = (terms.staged_guide_terms(i, analysis, rng())[0] for i in (0, 1))
    assert first.code.startswith('jnp.where(~step.memory["gate"], ') and recipe.stage_of(first) == ""
    assert second.code.startswith('jnp.where(step.memory["gate"], ') and recipe.stage_of(second) == "gate"
    assert [term.name for term in recipe.parse(recipe.render([Term("time", -1.0), first, second]))] == ["time"]


def test_advancing_keeps_what_led_to_the_mastered_subgoal_and_replaces_what_follows(detour):
    guess = Term("guess", 1.0, "step.next_obs.robot[0]")
    kept = [Term("gate", 3.0, "step.t > 1", True), recipe.gated(guess, None, "gate"), Term("time", -1.0)]
    new = rewards.advanced([*kept, recipe.gated(guess, "gate", None)], 1, analyse(detour), rng())
    assert new[0].name == "success" and new[-3:] == kept
    assert {recipe.stage_of(term) for term in new[1:-3]} == {"gate"} and "guess_after_gate" not in str(new)


def test_a_jump_is_clipped_from_a_distances_change():
    before = np.arange(200.0, 0, -1)
    change = signals.change(Feature("d", "{o}.d", np.stack([before, np.append(before[1:], 50)]), "distance"))
    assert change.code == "jnp.clip(step.next_obs.d - step.obs.d, -2.0, 2.0)" and change.values[-2:].tolist() == [-1, 2]


def test_without_any_signal_it_explores_what_has_not_been_tried_and_ignores_noise():
    paths = [np.hstack([path, rng(i).normal(size=(HORIZON + 1, 1))]) for i, path in enumerate(walks(20, 2))]
    evidence = evidence_of(
        [Field(n, i, "") for i, n in enumerate(["a", "b", "hiss"])], episodes_of(paths, np.zeros(20))
    )

    def uses(evidence):
        drawn = [rewards.fresh(analyse(evidence), rng(seed))[0].name for seed in range(300)]
        return [
            sum(name.split("_")[0] == field and "_to_" not in name for name in drawn) for field in ("a", "b", "hiss")
        ]

    a, b, hiss = uses(evidence)
    assert min(a, b) > 30 > 3 * hiss
    tried = [
        entry(recipe.render([Term(name, i + 1.0, "step.t")]), 1, [0]) for i in range(20) for name in ("a", "a_norm")
    ]
    a, b, _ = uses(dataclasses.replace(evidence, entries=tried))
    assert 2 * a < b
    assert sorted(visit_counts(analyse(evidence), 1.0, rng()).coordinates) == [0, 1]


@pytest.mark.parametrize("outcomes", [[0] * 12, [0] * 11 + [1], list(range(12)), [-40] * 10 + [-30, -20]])
def test_programs_trace_for_fields_of_every_shape(outcomes):
    fields = [
        Field("pegs", np.arange(4).reshape(2, 2), "positions"),
        Field("heading", 4, "rad"),
        Field("lone", [5], ""),
        Field("grid", np.arange(6, 14).reshape(2, 4), ""),
        Field("goal_x", 14, ""),
        Field("goal_y", 15, ""),
        Field("cue", 16, ""),
        Field("mode", 17, "", categories={"off": 0, "on": 1}),
    ]
    paths = [
        np.hstack([10 * path[:, :14], path[[5] * 41, :2], np.full((41, 1), i % 2), path[:, :1] > 0])
        for i, path in enumerate(walks(12, 14))
    ]
    evidence = evidence_of(fields, episodes_of(paths, outcomes, [[i > 8] for i in range(12)]), ['the "first" one'])
    for proposal in answer(Request("fresh", 5, evidence, (PPO(),), 1000, (len(set(outcomes)),))):
        exec(proposal.reward + proposal.observation, definitions := {})
        traced = trace_functions(definitions, evidence.description.interface, None, trusted=False, pure=False)
        assert list(traced["terms"]) == [term.name for term in recipe.parse(proposal.reward)]
        assert 0 < traced["width"] <= 32


def test_a_route_does_not_count_coming_near_its_end_from_the_wrong_side(detour):
    (robot,), approach = analyse(detour).quantities, np.arange(1200, 1230)
    values = robot.values.copy()
    values[1, :10] = np.linspace([0, 0], [0, 1.2], 10)  # An episode walks straight up, and stops at a wall.
    naive, marked = (
        route(dataclasses.replace(robot, values=values), approach, failures, "goal")
        for failures in ([], [np.arange(10)])
    )
    assert naive.after[[0, 9]].tolist() == [9, 0] and set(marked.after[:10]) == {9}
    assert marked.after[approach[[0, -1]]].tolist() == [9, 0]
