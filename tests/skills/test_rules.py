"""SEES's rules on literal numbers, the built-in builder, and the benchmarks' declarations."""

import dataclasses

import lane_world
import numpy as np
import pytest

from farl_jax import UserError
from farl_jax.skills import Composite
from farl_jax.skills.audit import stages_reached
from farl_jax.skills.bottlenecks import chosen_stage, first_failures, task_probabilities
from farl_jax.skills.builder import plan_by_words, route_by_words
from farl_jax.skills.demonstrations import Frames
from farl_jax.skills.execution import Execution
from farl_jax.skills.induction import induced_predicate
from farl_jax.skills.loading import load_benchmark
from farl_jax.skills.registry import best_checkpoint
from farl_jax.tasks import Field


def test_a_failure_goes_to_the_first_stage_that_failed_and_to_no_later_one():
    completed = np.array([0, 1, 1, 1, 2, 3, 3])
    reached, failures = first_failures(Execution(np.tile([4, 0, 4, -1], (7, 1)), completed, *[None] * 5))
    assert (reached.tolist(), failures.tolist()) == ([7, 6, 3], [1, 3, 1])


def test_the_bottleneck_has_the_most_failures_and_its_controls_choose_among_the_stages_reached():
    reached, failures, rng = np.array([50, 30, 29, 9, 0]), np.array([20, 1, 20, 9, 0]), np.random.default_rng(0)
    assert chosen_stage("bottleneck", reached, failures, rng) == 0
    assert chosen_stage("strongest", reached, failures, rng) == 1
    assert {chosen_stage("random", reached, failures, rng) for _ in range(100)} == {0, 1, 2, 3}
    assert chosen_stage("bottleneck", reached, 0 * failures, rng) is None


def test_a_task_is_drawn_by_the_root_of_its_states_and_half_as_often_each_round():
    np.testing.assert_allclose(task_probabilities([100, 25, 16], [0, 1, 2]), np.array([10, 2.5, 1]) / 13.5)


@pytest.mark.parametrize("curve, best", [([0.4, 0.7, 0.7, 0.6], 1), ([0.5, 0.5], None), ([0.1, 0.4], None)])
def test_only_a_gain_above_zero_is_registered(curve, best):
    assert best_checkpoint(0.5, curve) == best


def test_stages_count_only_in_their_order_and_within_the_episode():
    def flags(*times):
        return np.stack([np.isin(np.arange(6), own) for own in times], axis=1)

    episodes = np.stack([flags([1], [2], [4]), flags([3], [1], [4]), flags([1], [2], [5]), flags([], [2], [4])])
    assert stages_reached(episodes, np.array([6, 6, 5, 6])).tolist() == [3, 1, 2, 0]


@pytest.mark.parametrize("name", ["rooms", "tabletop"])
def test_a_benchmark_has_its_families_and_the_builtin_planner_finds_each_composites_stages(name):
    benchmark = load_benchmark(name).definition
    routes = [route_by_words(text, benchmark.families) for text in benchmark.instructions]
    assert len(benchmark.families) >= 4 and min(map(routes.count, benchmark.families)) >= 3
    assert {len(composite.stages) for composite in benchmark.composites} == {3, 4, 5, 6}
    seen = [composite.stages for composite in benchmark.composites if composite.seen]
    assert sum(composite.stages not in seen for composite in benchmark.composites) >= 3
    for composite in benchmark.composites:
        plan = plan_by_words(composite.instruction, benchmark.instructions)
        assert tuple(benchmark.instructions[i] for i in plan) == composite.stages


@pytest.mark.parametrize("instruction", ["Fly away.", "Wash it.", ""])
def test_the_builtin_planner_does_not_guess(instruction):
    with pytest.raises(UserError, match=r"cannot tell|names no"):
        plan_by_words(instruction, ["wash the cup", "wash the plate"])


def test_a_predicate_is_induced_from_the_named_things_and_rules_out_letting_go_elsewhere():
    fields = [Field("cup", [0, 1], ""), Field("sink", [2, 3], ""), Field("cup_held", 4, ""), Field("pan_held", 5, "")]
    rng = np.random.default_rng(0)
    sink, away = rng.integers(-5, 5, (2, 300, 2))
    finished, away = np.arange(300) < 100, np.where(away == 0, 1, away)
    obs = np.column_stack([sink + away * ~finished[:, None], sink, ~finished, finished]).astype(np.float32)
    random_obs = np.column_stack([sink + away, sink, np.zeros((300, 2))])
    instructions = ["put the cup in the sink", "take the pan"]
    source = induced_predicate(instructions[0], instructions, fields, Frames(0, obs, 0, finished, 0), random_obs)
    assert "norm((obs.cup - obs.sink)) <" in source and "pan" not in source


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"composites": (Composite("Go.", ("go to the psot",)),)}, "Did you mean go to the post"),
        ({"composites": (Composite("Go.", ()),)}, "1 to 12 stages"),
        ({"composites": (Composite("Go.", ("go to the post",), seen=False),)}, "a seen composite"),
        ({"atomics": lane_world.benchmark().atomics * 2}, "two tasks with the instruction"),
    ],
)
def test_a_benchmark_at_fault_is_refused_with_the_cause(change, cause):
    with pytest.raises(UserError, match=cause):
        dataclasses.replace(lane_world.benchmark(), **change)
