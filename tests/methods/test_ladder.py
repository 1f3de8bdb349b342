import pytest
from entries import entry

from farl_jax.cli.settings import budget_learners, load_budget
from farl_jax.learners import SAC
from farl_jax.methods.farl.ladder import Ladder, operators, promotions
from farl_jax.methods.plan import Budget, Rung
from farl_jax.runs.entries import ranked
from farl_jax.runs.ledger import open_ledger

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


def test_promotion_takes_the_best_that_have_not_been_this_deep():
    entries = [entry(name, 10, [score]) for name, score in zip("abcde", (1, 5, None, 4, 3), strict=True)]
    assert names(promotions(entries, RUNGS[1])) == "bd"
    assert names(promotions([*entries, entry("b", 30, [0]), entry("d", 30, [None])], RUNGS[1])) == "ea"


def test_slots_without_parents_start_afresh():
    assert operators(11, parents=0) == [("fresh", (), 8), ("fresh", (), 3)]
    assert operators(4, parents=1) == [("mutate", (0,), 1), ("rebalance", (0,), 1), ("fresh", (), 2)]


@pytest.mark.parametrize(
    ("steps", "waves", "total"), [(40, 1, 40), (219, 1, 40), (220, 2, 220), (700, 7, 700), (879, 7, 700)]
)
def test_the_schedule_stays_within_the_budget(tmp_path, steps, waves, total):
    with open_ledger(tmp_path) as ledger:
        ladder = Ladder(None, None, Budget(steps, 1, RUNGS, 1), (), 0)
        assert ladder.outlook(ledger) == (waves, total)
        ledger.add_wave(10, [], [], None)
        assert ladder.outlook(ledger) == (waves, total - 40)
        assert (ladder.ask(ledger) is None) == (waves == 1)


def test_the_next_wave_promotes_and_revises_the_leaders(tmp_path):
    with open_ledger(tmp_path) as ledger:
        ledger.add_wave(10, [entry("a", 10, [1]), entry("b", 10, [3]), entry("c", 10, [2])], [], None)
        plan = Ladder(None, None, Budget(220, 1, RUNGS, 1), (), seed=2).ask(ledger)
    assert (names(plan.candidates), plan.steps, plan.seeds) == ("bc", 30, (2000, 2001))
    (request,) = plan.requests
    assert (request.operator, names(request.parents), names(request.evidence.entries)) == ("mutate", "b", "bca")


@pytest.mark.parametrize("name", ["smoke", "cpu", "gpu", "paper"])
def test_each_budget_is_one_whole_climb(tmp_path, name):
    budget = load_budget(name, {})
    with open_ledger(tmp_path) as ledger:
        ladder = Ladder(None, None, budget, budget_learners(budget, ("ppo", "sac")), 0)
        assert ladder.outlook(ledger) == (len(budget.rungs), budget.steps)
