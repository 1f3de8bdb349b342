"""Each baseline's rules, on literal numbers."""

import dataclasses
from collections import Counter

import numpy as np
import pytest
from entries import entry

from farl_jax import UserError, load_task
from farl_jax.api.budgets import load_budget
from farl_jax.api.methods import load_method
from farl_jax.learners import PPO
from farl_jax.methods import limen, r2e, revolve, rf_agent
from farl_jax.methods.generations.schedule import schedule_for
from farl_jax.methods.generations.scheme import Assignment, History, group_assignments
from farl_jax.methods.plan import FinalSize
from farl_jax.runs.entries import Origin

SCHEMES = ["r2e", "r2e_fixed", "eureka", "limen", "revolve", "rf_agent", "independent"]


def budget(name="paper", **changes):
    return load_budget(name, changes, load_task("doorkey").interface)


def scheme(name, **changes):
    return load_method(name, changes, budget())[1]


def design(name, score, island=0, parent=None, rating=0.0, steps=10):
    origin = Origin("fresh", (parent.design.id,) if parent else (), rating=rating)
    return dataclasses.replace(entry(name, steps, [score]), origin=origin, purpose=f"island {island}")


def designs(*scores, **keys):
    return [design(f"d{i}", score, **keys) for i, score in enumerate(scores)]


def assignments(scheme, *generations, count=16):
    return scheme.assignments(History(list(generations), 0, len), count, np.random.default_rng(0))


def scores(entries):
    return [entry.score for entry in entries]


def test_the_paper_budget_has_the_published_sizes_and_smaller_ones_scale_them():
    assert {name: scheme(name).sizes for name in ("r2e", "eureka", "limen", "revolve", "rf_agent")} == {
        "r2e": [16] * 5,
        "eureka": [16] * 5,
        "limen": [6] * 5,
        "revolve": [15] * 7,
        "rf_agent": [6, *[8] * 9, 2],
    }
    assert [load_method("r2e", {}, budget(name))[1].sizes for name in ("cpu", "smoke")] == [[8] * 4, [4] * 2]
    assert schedule_for(scheme("r2e"), budget(), PPO(), False).final == FinalSize(664_576, 5, 10)


@pytest.mark.parametrize("name", ["smoke", "cpu", "paper"])
@pytest.mark.parametrize("graded", [False, True])
def test_every_scheme_fits_its_budget_and_uses_most_of_it(name, graded):
    for method in SCHEMES:
        schedule = schedule_for(sized := load_method(method, {}, budget(name))[1], budget(name), PPO(), graded)
        assert 0.8 < (schedule.cost(schedule.generations(0)) + schedule.final.cost) / schedule.limit <= 1
        assert schedule.generations(0) >= len(sized.sizes)
        assert len(schedule.stages) == 1 + (method == "limen" and not graded)


def test_at_a_given_depth_the_budget_buys_generations():
    schedule = schedule_for(scheme("eureka", steps=1000), budget(steps=1024 * (7 * 16 + 5)), PPO(), False)
    assert (schedule.generations(0), schedule.generations(1), schedule.stages) == (7, 6, ((1024, 1),))
    with pytest.raises(UserError, match="less than the 21,504"):
        schedule_for(scheme("eureka", steps=1000), budget(steps=20_000), PPO(), False)


def test_equal_asks_share_requests_of_eight():
    assert [
        count for _, count in group_assignments([Assignment("fresh")] * 9 + [Assignment("guard"), Assignment("fresh")])
    ] == [
        8,
        2,
        1,
    ]


def test_r2es_schedule():
    shares = [(12, 2, 2), (8, 4, 4), (4, 6, 6), (0, 8, 8)]
    assert [r2e.dynamic_roles(16, t, 5) for t in range(2, 7)] == [*shares, (0, 8, 8)]
    assert r2e.fixed_roles(16) == (5, 5, 6) and assignments(scheme("r2e")) == [Assignment("fresh")] * 16
    for name, expected in (("r2e", shares), ("r2e_fixed", [(5, 5, 6)] * 4)):
        dealt = [Counter(a.operator for a in assignments(scheme(name), designs(1, 2), *[[]] * t)) for t in range(4)]
        assert [(found["explore"], found["guard"], found["evolve"]) for found in dealt] == expected


def test_r2es_pool_admits_only_a_strictly_better_newcomer_and_its_roles_see_their_ranks():
    pool = designs(5, 1, 4, 2, 3, 1, 0)
    assert r2e.elite_pool(pool, 5) == [pool[i] for i in (0, 2, 4, 3, 1)]
    assert scores(r2e.elite_pool([*pool, design("new", 1.5)], 5)) == [5, 4, 3, 2, 1.5]
    seen = {(ask.operator, *scores(ask.parents)) for ask in assignments(scheme("r2e_fixed"), pool, count=300)}
    assert seen == {("guard", 5), *((role, 5, other) for role in ("explore", "evolve") for other in (1, 2, 3, 4))}


def test_eureka_carries_the_last_winner_and_independent_sampling_nothing():
    past = [design("best", 9)], designs(1, 3, 2), []
    assert assignments(scheme("eureka"), *past) == [Assignment("reflect", (past[1][1],))] * 16
    assert assignments(scheme("independent"), *past) == assignments(scheme("eureka"), []) == [Assignment("fresh")] * 16


def test_limens_cells_migration_and_parents():
    seen = [(10, 4), (60, 4), (35, 4), (19, 4)]
    assert [limen.cell_of(features, seen, 5) for features in seen] == [(0, 0), (4, 0), (2, 0), (0, 0)]
    islands = [{(i, 0): held for i, held in enumerate(designs(*range(11)))}, {}, {(0, 0): design("rich", 50)}]
    limen.migrate(islands)
    assert [sorted(scores(island.values()))[-2:] for island in islands] == [[10, 50], [9, 10], [50]]
    limen.insert_if_better(islands[2], (0, 0), design("short", 99, steps=2))
    assert scores(islands[2].values()) == [50] and scores(limen.distant(islands[0], (2, 0))) == [10, 9]
    assert Counter(map(limen.parent_source, np.arange(0.005, 1, 0.01))) == {"island": 20, "elites": 70, "fitness": 10}


def test_limen_migrates_on_time_and_shows_a_parent_the_top_three():
    past = [design(" + ".join("x" * (i + 1)), i) for i in range(5)]
    assert [ask.operator for ask in assignments(scheme("limen"), past, count=3)] == ["codesign", "fresh", "fresh"]
    dealt = assignments(scheme("limen", migration=5), past, count=3)
    assert [(ask.operator, ask.purpose[-1]) for ask in dealt] == [("codesign", "0"), ("codesign", "1"), ("fresh", "2")]
    assert {2, 3, 4} <= set(shown := scores(dealt[0].parents + dealt[0].others)) and len(set(shown)) == len(shown)


def test_revolve_admits_at_the_mean_and_resets_the_weaker_half():
    island = designs(6, 4, 2)
    assert [scores(revolve.admit(island, design("c", s), 3)) for s in (3.9, 4)] == [[6, 4, 2], [6, 4, 4]]
    islands = [designs(2, 0), designs(9), designs(3, 2, 1), designs(8)]
    after = list(map(scores, revolve.reset(islands, 8, np.random.default_rng(0))))
    assert [after[1], after[3], after[0][1:], after[2][1:]] == [[9], [8], [2], [3]]
    assert {after[0][0], after[2][0]} <= {8, 9}
    assert revolve.selection_probabilities([100, 0], [0, 100]) == pytest.approx([0.7311, 0.2689], abs=1e-4)


def test_revolve_mutates_one_half_and_crosses_the_other_within_an_island():
    founders = [design(f"d{i}", i, island=i % 4) for i in range(8)]
    dealt = assignments(scheme("revolve"), founders)
    assert [(ask.operator, len(set(scores(ask.parents)))) for ask in dealt] == [("one_term", 1), ("cross", 2)] * 8
    assert all(parent.purpose == ask.purpose for ask in dealt for parent in ask.parents)
    past = History([founders, [design("low", 1), design("high", 3)]], 0, len)
    assert scores(scheme("revolve", reset_chance=0).settled(past)[0]) == [4, 3, 0]
    assert len(scheme("revolve", reset_chance=1).settled(past)[0]) == 2


def test_rf_agents_formulas():
    assert [rf_agent.exploration(done) for done in (0, 0.5, 1)] == pytest.approx([0.4, 0.25, 0.1])
    merits = rf_agent.uct(np.array([1, 0.5]), np.array([8, 1]), 9, np.array([-1.0, 1.0]), 0.5)
    assert merits == pytest.approx([1 + 0.25 * (0.7587 + 0.1192), 0.5 + 0.25 * (2.1460 + 0.8808)], abs=1e-4)
    assert rf_agent.backup_value(2, 10, 4, 0.5) == pytest.approx(0.225 * 2 + 7 + 0.075 * 4)


def test_rf_agent_backs_up_descends_and_expands_eight_children():
    weak, strong = designs(2, 5)
    child, sibling = design("child", 10, parent=weak), design("sibling", 0, parent=weak)
    agent = scheme("rf_agent", candidates=6)
    assert [node.q for node in agent.tree([weak, strong, child])] == pytest.approx([0.45 + 7 + 0.45, 5, 10])
    dealt = assignments(agent, [weak, strong, child, sibling], count=8)
    assert Counter(a.operator for a in dealt) == {"mutate": 2, "rebalance": 2, "cross": 2, "follow": 1, "differ": 1}
    assert all(ask.parents[0] is child and len(set(scores(ask.parents))) == len(ask.parents) for ask in dealt)
    assert (dealt[3].parents, dealt[7].others) == ((child, weak), (strong,)) and len(dealt[2].parents) > 1
    assert assignments(scheme("rf_agent", depth=2), [weak, strong, child], count=1)[0].parents == (weak,)
    liked = design("liked", 5, rating=1)
    assert assignments(agent, [strong, liked], count=1)[0].parents == (liked,)
