"""The order of designs under `rank_with_training`, and the outcome of random actions as the mark of no progress."""

import pytest
from entries import entry, learning, with_results

from farl_jax.learners import PPO
from farl_jax.methods.farl.learning_curves import is_farmed
from farl_jax.methods.farl.merit import by_merit, merits, milestone_credit
from farl_jax.methods.farl.tuning import may_contract
from farl_jax.runs.entries import ranked


def order(*entries):
    return "".join(each.design.reward for each in by_merit(ranked(list(entries))))


def test_success_in_training_counts_as_much_as_in_selection():
    entries = [entry("a", 10, [0.25], curve=0.05), entry("b", 10, [0.0], curve=0.7)]
    assert merits(entries) == [0.15, 0.35] and order(*entries) == "ba"
    assert order(*entries, entry("c", 20, [0.0])) == "cba"


def test_training_is_left_out_if_any_design_shortens_its_episodes():
    assert merits(
        [entry("a", 10, [-90.0], PPO(episode_limit=5), curve=-4.0), entry("b", 10, [-80.0], curve=-99.0)]
    ) == [-90, -80]


@pytest.mark.parametrize("outcome", [0.0, -200.0])
def test_equal_outcomes_go_to_the_further_milestone(outcome):
    assert milestone_credit([1.0, 0.25]) == 0.5
    first, second = (
        learning(name, outcome, [1.0], key=[key], door=[door]) for name, key, door in [("a", 1, 0), ("b", 0.6, 0.6)]
    )
    assert order(first, second) == "ba"


def test_without_any_difference_the_design_that_ranged_further_leads():
    assert (
        order(
            *(
                with_results(entry(name, 10, [-200.0]), extent=extent)
                for name, extent in zip("abc", [None, -2.0, -1.0], strict=True)
            )
        )
        == "cba"
    )


def test_a_negative_outcome_above_that_of_random_actions_is_progress():
    assert not is_farmed(learning("a", -120.0, [1.0] * 4), floor=-200) and is_farmed(
        learning("a", -200.0, [1.0] * 4), floor=-200
    )
    assert is_farmed(learning("a", 20.0, [1.0] * 4), floor=22)
    assert may_contract([-120, -120], False, floor=-200) and not may_contract([-200, -200], False, floor=-200)
