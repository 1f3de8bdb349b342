import dataclasses

import pytest
from entries import entry

from farl_jax import UserError, load_task
from farl_jax.api.budgets import load_run_budget
from farl_jax.designs.design import Design, Exploration, Relay
from farl_jax.learners import DQN, PPO, SAC
from farl_jax.methods.budget import Budget, Rung
from farl_jax.methods.farl.generation import divide_slots, operator_requests
from farl_jax.methods.farl.ladder import Ladder
from farl_jax.methods.final import set_aside_final
from farl_jax.methods.rung_settings import RungSettings
from farl_jax.runs.entries import ranked, trimmed_mean

RUNGS = (Rung(10, 0, 4, 1, 1), Rung(30, 2, 1, 2, 1))  # waves of 40 and 180 steps


def names(entries):
    return "".join(entry.design.reward for entry in entries)


def test_ranking_is_by_depth_then_outcome_then_cost_then_curve():
    entries = [
        entry("a", 10, [9]),
        entry("b", 30, [1, 1], SAC(), curve=1),
        entry("c", 30, [1, 1], curve=0.2),
        entry("d", 30, [1, 1], curve=0.6),
        entry("e", 30, [0, 3]),
        entry("f", 30, [8, None]),
    ]
    assert names(ranked(entries)) == "edcba"


@pytest.mark.parametrize(
    ("scores", "expected"),
    [([9, 0, 3], 4), ([100, 1, 2, 3], 35), ([100, 1, 2, 3, -50], 2), ([8, 7, 6, 5, 4, 3, 2, 1], 5)],
)
def test_the_trimmed_incumbent_statistic(scores, expected):
    assert trimmed_mean(scores) == expected


def test_a_later_wave_takes_over_only_on_a_strict_improvement():
    incumbent = entry("a", 30, [1, 2, 3, 4, 5], SAC())
    assert names(ranked([entry("b", 30, [1, 2, 3, 4, 99], curve=1, wave=1), incumbent])) == "ab"
    assert names(ranked([entry("b", 30, [-99, 2, 3, 4.1, 5], wave=1), incumbent])) == "ba"


def test_places_without_parents_start_afresh():
    assert operator_requests(11, parents=0) == [("fresh", (), 8), ("fresh", (), 3)]
    assert operator_requests(5, parents=1) == [("mutate", (0,), 1), ("fresh", (), 3), ("rebalance", (0,), 1)]


def test_new_places_are_shared_by_the_proposer_tpe_and_coverage():
    assert [divide_slots(1, True), divide_slots(3, True), divide_slots(16, True), divide_slots(16, False)] == [
        (1, 0),
        (1, 1),
        (8, 4),
        (12, 0),
    ]


@pytest.mark.parametrize(
    ("steps", "waves", "total"), [(40, 1, 40), (219, 1, 40), (220, 2, 220), (700, 7, 700), (879, 7, 700)]
)
def test_the_schedule_stays_within_the_budget(steps, waves, total):
    ladder = Ladder(Budget(steps, RUNGS))
    assert (ladder.progress(0), ladder.progress(1)) == ((waves, total), (waves, total - 40))


def test_the_rung_after_validity_has_a_place_for_every_design():
    ladder = Ladder(Budget(900, (Rung(10, 0, 4, 1, 1, validity=True), RUNGS[1])), given=6)
    assert [ladder.size(wave) for wave in range(4)] == [6, 7, 4, 5]
    assert ladder.progress(0) == (5, 60 + 420 + 40 + 300 + 40)


@pytest.mark.parametrize("task", ["ant", "cartpole"])
@pytest.mark.parametrize("name", ["smoke", "cpu", "gpu", "paper"])
def test_each_budget_is_one_whole_climb_and_its_final_training(name, task):
    whole, _ = load_run_budget(name, {}, load_task(task), (), {})
    budget, final = set_aside_final(whole)
    assert Ladder(budget).progress(0) == (Ladder(budget).height, budget.steps)
    assert final is None if whole.final is None else final.steps == (whole.final.steps or whole.rungs[-1].steps)


def test_lanes_go_on_up_the_rungs_that_have_as_many_environments():
    rungs = tuple(Rung(steps, 1, 1, 1, 1, envs_factor=factor) for steps, factor in [(1, 1), (2, 1), (3, 4), (4, 4)])
    budget = Budget(100, rungs)
    courses = [
        RungSettings(1, (2,)),
        RungSettings(1, ()),
        RungSettings(4, (4,)),
        RungSettings(4, ()),
        RungSettings(1, (2,)),
    ]
    assert [Ladder(budget).rung_settings(wave) for wave in range(5)] == courses
    assert Ladder(dataclasses.replace(budget, restart=True)).rung_settings(0) == RungSettings(1, ())


def test_a_rung_with_generations_is_repeated():
    rungs = (Rung(1, 0, 4, validity=True), Rung(10, 3, 0, generations=3), Rung(100, 1, 1, generations=2))
    ladder = Ladder(Budget(1000, rungs))
    assert [ladder.position(wave) for wave in range(7)] == [(0, 0), (1, 0), (1, 1), (1, 2), (2, 0), (2, 1), (0, 0)]
    assert [ladder.size(wave) for wave in range(8)] == [4, 4, 3, 3, 2, 2, 4, 4]
    assert [list(ladder.waves_below(wave)) for wave in (0, 3, 5, 6, 10)] == [[], [0], [1, 2, 3], [], [7, 8, 9]]
    assert [ladder.rung_settings(wave).later_steps for wave in (0, 3, 4)] == [(10, 100), (100,), ()]
    assert ladder.progress(2) == (11, 504 + 304 - 44)
    with pytest.raises(UserError, match="set its generations=1"):
        Budget(1000, (dataclasses.replace(rungs[0], generations=2), rungs[1])).check()


def test_a_shallow_lane_is_the_first_part_of_the_deepest():
    assert RungSettings(1, (6400, 12_800)).changes(SAC(), 3200) == {"learning_rate_decay": 0.2}
    assert RungSettings(4).changes(SAC(), 3200) == {"envs": 32, "updates": 32}
    assert RungSettings(4).changes(PPO(), 3200) == {"envs": 32} and RungSettings().changes(PPO(), 3200) == {}


def test_a_lane_whose_exploration_follows_its_depth_starts_again():
    plain, rung_settings = Design("", "", SAC()), RungSettings(1, (40_000,))
    others = [{"learner": DQN()}, {"exploration": Exploration("coverage")}, {"relay": Relay("", "", "a", "", SAC())}]
    assert (
        rung_settings.can_resume(plain, 2000)
        and not RungSettings().can_resume(plain, 2000)
        and not rung_settings.can_resume(plain, 400)
    )
    assert not any(rung_settings.can_resume(dataclasses.replace(plain, **other), 2000) for other in others)
