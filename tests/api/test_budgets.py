"""Loading a budget for a task, and resuming a run whose preset or stored fields are out of date."""

import json

import pytest

from farl_jax import Budget, FinalTraining, Rung, UserError, load_task
from farl_jax.api.budgets import PRESET_DIGEST, budget_as_dict, is_cheap, load_budget, load_run_budget
from farl_jax.api.methods import permitted_learners
from farl_jax.api.resume import check_and_store_settings
from farl_jax.api.search_inputs import load_inputs
from farl_jax.methods import Farl
from farl_jax.methods.farl.ladder import Ladder
from farl_jax.methods.final import set_aside_final
from farl_jax.runs.ledger import open_ledger

PLAIN = "steps: 10\nrungs: [{steps: 1}]\n"


def test_cheap_values_apply_to_plain_jax_dynamics_and_replace_the_small_ones(tmp_path):
    (path := tmp_path / "budget.yaml").write_text(
        PLAIN + "small: {size: 9999, steps: 20, target: 1}\ncheap: {steps: 30}"
    )
    budgets = [load_run_budget(str(path), {}, load_task(name), (), {})[0] for name in ("doorkey", "cartpole")]
    assert [(budget.steps, budget.target) for budget in budgets] == [(30, None), (20, 1)]
    assert is_cheap(load_task("gymnax:MountainCar-v0")) and not is_cheap(load_task("brax:fast"))


def test_limited_values_apply_to_a_task_whose_evaluator_has_limits(tmp_path):
    (path := tmp_path / "budget.yaml").write_text(PLAIN + "limited: {steps: 40}")
    assert [load_run_budget(str(path), {}, load_task(name), (), {})[0].steps for name in ("go1", "pick")] == [40, 10]


def test_a_key_gives_a_final_training_to_a_budget_without_one():
    budget, interface = Budget(10, (Rung(1),)), load_task("doorkey").interface
    assert load_budget(budget, {"final.steps": 5}, interface).final == FinalTraining(steps=5)
    with pytest.raises(UserError, match=r"budget\.final\.steps"):
        load_budget(budget, {"final.step": 5}, interface)


def test_a_budgets_learners_are_used_in_order_unless_the_user_names_some():
    interface = load_task("doorkey").interface

    def names(listed, requested=None):
        budget = load_budget("smoke", {"learners": listed}, interface)
        return [learner.name for learner in permitted_learners(requested, "farl", True, budget, interface)]

    assert names(["sac", "td3", "ppo"]) == ["sac", "ppo"] and names(["sac"], ["dqn"]) == ["dqn"]
    for listed, message in ((["td3"], "fits this task"), (["poo"], "Did you mean ppo")):
        with pytest.raises(UserError, match=message):
            names(listed)


@pytest.mark.parametrize("stored_digest", [None, "another", "the same"])
def test_a_run_keeps_its_stored_budget_only_if_its_preset_has_changed(stored_digest):
    task = load_task("doorkey")
    preset, digest = load_run_budget("smoke", {}, task, (), {})
    earlier = json.loads(json.dumps(budget_as_dict(Budget(10, (Rung(1),)))))
    stored_digest = digest if stored_digest == "the same" else stored_digest
    stored = {"budget": {"name": "smoke", **earlier}, PRESET_DIGEST: stored_digest}
    budget, kept = load_run_budget("smoke", {"steps": 99}, task, (), stored)
    assert (budget.steps, budget.rungs, kept) == (99, preset.rungs if kept == digest else (Rung(1),), stored_digest)
    assert load_run_budget("paper", {}, task, (), stored)[0] == load_budget("paper", {}, task.interface)


@pytest.mark.parametrize(
    ("rung", "method", "refusal"),
    [
        (Rung(1), Farl(), None),
        (Rung(1, generations=2), Farl(), "budget.rungs"),
        (Rung(1), Farl(diversity=False), "=True"),
    ],
)
def test_a_field_that_a_run_did_not_store_counts_as_its_default(tmp_path, rung, method, refusal):
    task, budget = load_task("doorkey"), Budget(10, (rung,))
    settings = {"budget": budget_as_dict(budget), "method_settings": vars(method)}
    with open_ledger(tmp_path) as ledger:
        ledger.set_metadata("settings", {"budget": {"steps": 10, "rungs": [{"steps": 1}]}, "method_settings": {}})
        ledger.add_wave(1, [], [], None)
        arguments = ledger, settings, task, {"budget": budget, "method_settings": method}
        if refusal:
            with pytest.raises(UserError, match=refusal):
                check_and_store_settings(*arguments)
        else:
            assert check_and_store_settings(*arguments)["budget"]["rungs"][0]["generations"] == 1


@pytest.mark.parametrize(
    ("name", "task", "designs"),
    [
        ("cpu", "doorkey", 100),
        ("cpu", "cartpole", 100),
        ("cpu", "ant", 26),
        ("gpu", "doorkey", 500),
        ("gpu", "ant", 500),
    ],
)
def test_a_default_budget_is_one_climb_in_which_most_designs_follow_feedback(name, task, designs):
    budget = load_inputs({"task": task, "budget": name}).budget
    for_waves, final = set_aside_final(budget)
    ladder = Ladder(for_waves)
    assert final.steps == budget.final.steps and sum(map(ladder.cost, range(ladder.height))) == for_waves.steps
    new = [ladder.rung(wave).proposed + ladder.rung(wave).tests for wave in range(ladder.height)]
    if budget.rungs[0].validity:  # The rung above has nothing left to promote after its first generation.
        new.append(budget.rungs[1].promoted * (budget.rungs[1].generations - 1))
    assert sum(new) >= designs and sum(new) > 2 * new[0]


def test_the_learners_that_a_user_names_all_get_room_in_a_wave():
    def populations(**keys):
        return load_inputs({"task": "doorkey", "budget": "cpu", **keys}).budget.populations

    assert (populations(), populations(learners=["ppo", "dqn"])) == (1, 2)
    assert populations(learners=["ppo", "dqn"], **{"budget.populations": 1}) == 1


@pytest.mark.parametrize(
    ("task", "preset", "changes", "steps"),
    [
        ("ant", "cpu", {"rungs.3.steps": 60_000}, [2000, 16_000, 40_000, 60_000]),
        ("ant", "cpu", {"rungs.2.steps": 18_000}, [2000, 16_000, 18_000, 280_000]),
        ("doorkey", "cpu", {"rungs.3.steps": 60_000}, [2000, 16_000, 40_000, 60_000]),
        ("ant", "gpu", {"rungs.3.seeds": 2}, [10_000, 100_000, 400_000, 1_000_000]),
        ("ant", "gpu_short", {"rungs.1.tests": 1}, [200_000, 1_000_000]),
    ],
)
def test_keys_that_fit_only_a_released_ladder_apply_to_that_ladder(task, preset, changes, steps, caplog):
    budget, _ = load_run_budget(preset, changes, load_task(task), (), {})
    assert [rung.steps for rung in budget.rungs] == steps and budget.final is None
    assert f"earlier/{preset}.yaml" in caplog.text


def test_keys_that_fit_todays_ladder_apply_to_it_and_those_that_fit_neither_are_refused(caplog):
    interface = load_task("ant").interface
    assert [rung.steps for rung in load_budget("cpu", {"rungs.2.steps": 60_000}, interface).rungs][1:] == [
        20_000,
        60_000,
    ]
    with pytest.raises(UserError, match=r"cannot set budget\.rungs\.4\.steps"):
        load_budget("cpu", {"rungs.4.steps": 10**6}, interface)
    assert not caplog.text
