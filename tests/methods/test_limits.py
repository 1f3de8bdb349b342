"""An evaluator's metrics and limits: how they are measured, how they rank designs, and where they are shown."""

import json
import math
from types import SimpleNamespace

import entries
import jax.numpy as jnp
import numpy as np
import planted
import pytest
import small_tasks
from claude_mock import designs, serve

import farl_jax
from farl_jax.designs.results import Score
from farl_jax.methods.farl.climbing import LadderStrategy
from farl_jax.methods.farl.merit import by_merit
from farl_jax.methods.final import final_failure
from farl_jax.methods.revolve import admit
from farl_jax.runs.entries import fitnesses, ranked
from farl_jax.tasks import Evaluator, Metric
from farl_jax.tasks.metrics import violation
from farl_jax.tasks.rollouts import random_rollouts

FAST = "reward = lambda step: step.next_obs.speed"
STEADY = "reward = lambda step: -(step.next_obs.speed - 0.5) ** 2"


def measured(name, outcome, heat):
    score = Score([outcome], {}, 1, metrics={"heat": [heat]}, limits={"heat": [None, 2.0]})
    return entries.with_results(entries.entry(name, 10, [outcome]), score=score)


def test_each_total_combines_the_steps_that_count():
    def speed(step):
        return step.next_obs.speed

    metrics = {total: Metric("", speed, total) for total in ("mean", "sum", "max", "min", "last")}
    metrics["pressed"] = Metric("", speed, when=lambda step: step.action[0] > 0)
    metrics["never"] = Metric("", speed, when=lambda step: step.action[0] > 2)
    probe = random_rollouts(
        farl_jax.load_task(small_tasks.throttle(), evaluator=Evaluator("", speed, metrics=metrics)), 0, 1
    )
    x, pressed = probe.steps.next_obs[0, :, 0], probe.steps.action[0, :, 0] > 0
    expected = [x.mean(), x.sum(), x.max(), x.min(), x[-1], x[pressed].mean(), math.nan]
    np.testing.assert_allclose(probe.metrics[0], expected, rtol=1e-5)


def test_violation_adds_a_share_for_each_broken_limit():
    limits = {"a": (None, 2.0), "b": (1.0, 3.0), "c": (None, 0.0)}
    assert violation({"a": 2.0, "b": 1.0, "c": 0.0}, limits) == 0
    assert violation({"a": 4.0, "b": 0.5, "c": 0.25}, limits) == pytest.approx(math.log(2 * 1.5 * 1.25))
    assert violation({"a": None, "b": 2.0, "c": -1.0}, limits) == 1


def test_a_design_within_its_limits_outranks_any_other_and_then_less_violation_does():
    order = [measured("good", 2, 1), measured("poor", 1, 2), measured("warm", 5, 2.1), measured("hot", 9, 8)]
    assert ranked(order[::-1]) == order
    assert fitnesses(order) == sorted(fitnesses(order), reverse=True) and fitnesses(order)[:2] == [2, 1]
    assert admit(order[:2], order[3], 5) == order[:2] and admit(order[2:], order[1], 2) == order[1:3]
    assert [entry.reaches(2) for entry in order] == [True, False, False, False]


def test_promotions_take_turns_between_the_least_violation_and_the_best_outcome():
    idle, slow, fast, fastest = (measured(f"r{i}", outcome, 3 + i) for i, outcome in enumerate([0, 1, 8, 9]))
    assert by_merit([idle, slow, fast, fastest]) == [fastest, idle, fast, slow]


@pytest.mark.parametrize(("heat", "finalist"), [(2.05, "fast"), (2.2, "steady")])
def test_a_better_design_that_only_just_breaks_a_limit_gets_the_final_training(heat, finalist):
    trained = [measured("steady", 2, 1), measured("fast", 5, heat), measured("poor", 1, 2.01)]
    strategy = SimpleNamespace(champion=lambda ledger: trained[0])
    assert LadderStrategy.finalist(strategy, SimpleNamespace(entries=lambda: trained)).design.reward == finalist


def test_such_a_design_is_delivered_only_if_it_then_keeps_the_limit():
    champion = measured("steady", 2, 1)
    assert final_failure(measured("fast", 5, 2), champion) is None
    assert final_failure(measured("fast", 5, 2.05), champion) == "it breaks the limits"
    assert final_failure(measured("steady", 5, 2.05), champion) is None


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Metric("m", abs, at_least=2, at_most=1), "in order"),
        (lambda: Metric("m", abs, at_most=math.nan), "finite"),
        (lambda: Metric("m", abs, "average"), "total"),
        (lambda: Metric(abs, "m"), "has the form"),
        (lambda: Metric("m", lambda step: jnp.ones(2)), "one number"),
    ],
)
def test_a_faulty_metric_is_refused(make, cause):
    with pytest.raises(farl_jax.UserError, match=cause):
        evaluator = Evaluator("", lambda step: 0.0, metrics={"m": make()})
        random_rollouts(farl_jax.load_task(small_tasks.throttle(), evaluator=evaluator), 0, 1)


def test_a_limit_changes_the_champion_and_is_shown_everywhere(tmp_path, capfd, monkeypatch):
    bodies = serve(monkeypatch, lambda prompt: designs(FAST, STEADY))
    rungs = [{"steps": 4096, "proposed": 2}, {"steps": 8192, "promoted": 2, "proposed": 1}]
    keys = planted.search_keys(small_tasks.throttle(limit=0.4), rungs, llm="anthropic", out=tmp_path)
    result, printed = farl_jax.search(**keys), capfd.readouterr().out
    fastest = max(result.designs, key=lambda row: row["seeds"])
    assert fastest["seeds"][0] > 0.75 > result.outcome["mean"] and fastest["violation"] > 0
    assert (tmp_path / "champion/reward.py").read_text().strip() == STEADY
    outcome = json.loads((tmp_path / "result.json").read_text())["outcome"]
    assert outcome["feasible"] and outcome["metrics"].keys() == {"heat", "top"} and outcome["metrics"]["heat"] < 0.4
    assert "within its limit of at most 0.4" in printed and "breaks limits by" in printed
    assert "Metric `heat`: mean heat. It must be at most 0.4." in str(bodies) and "(breaks its limit)" in str(bodies)
    page = (tmp_path / "report.html").read_text()
    assert "The outcome against each metric" in page and "breaks a limit" in page and "top speed" in page


def test_the_built_in_proposer_comes_close_to_a_limit_without_breaking_it(tmp_path):
    rungs = [{"steps": 8192, "proposed": 6, "episodes": 8}, {"steps": 12288, "promoted": 2, "proposed": 6}]
    keys = planted.search_keys(small_tasks.throttle(limit=0.4), rungs, out=tmp_path, verbose=False)
    result = farl_jax.search(**keys)
    assert result.outcome["feasible"] and result.outcome["mean"] > 0.45
    assert "heat_too_high" in (tmp_path / "champion/reward.py").read_text()
