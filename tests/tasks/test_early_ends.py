"""The score of the steps after an early end, and the warning that an early end raises the outcome."""

import dataclasses
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import farl_jax
from farl_jax import load_task
from farl_jax.cli.check import check
from farl_jax.errors import UserError
from farl_jax.tasks import Discrete, Evaluator, Feedback, Field, Functions, Task
from farl_jax.tasks.early_ends import design_warning, gainful_failures, probe_warning
from farl_jax.tasks.rollouts import OutcomeChanges, Rollouts, random_rollouts

HORIZON = 12
WALK = Task(
    goal="Walk left.",
    outcome="nothing",
    horizon=HORIZON,
    fields=(Field("x", 0, "position"),),
    actions=Discrete(("left", "right")),
    dynamics=Functions(lambda key: jax.random.uniform(key, (1,)), lambda x, action, key: x + 2 * action - 1),
    observe=lambda x: x,
    feedback=lambda before, action, after: Feedback(after[0], jnp.bool_(False), after[0]),
)


def cost(step):
    return -20 - step.next_obs.x


def cliff(edge=3, **options):
    return Evaluator("minus the distance from -20", cost, ends=lambda step: step.next_obs.x > edge, **options)


def episodes_of(task, scores, reached=None):
    """Rollouts whose episodes have the given scores, added up in float32 as the engine does."""
    loaded, length = load_task(WALK), np.array([len(row) for row in scores])
    loaded = dataclasses.replace(loaded, definition=task)
    changes, outcome = OutcomeChanges.start(len(scores)), np.zeros(len(scores), np.float32)
    for t in range(length.max()):
        score = np.float32([row[t] if t < len(row) else 0 for row in scores])
        after = {"last": score, "max": np.maximum(outcome, score) if t else score, "sum": outcome + score}.get(
            task.total, outcome + score / np.float32(task.horizon)
        )
        after = np.where(t < length, after, outcome)
        changes, outcome = changes.updated(loaded, t, t < length, outcome, after), after
    return Rollouts(length, outcome, np.array(reached)[:, None] if reached else None, None, None, changes)


FULL = [[-3, -2, -3, -4] * 3] * 2
CONSTANT = [[-1] * HORIZON] * 2


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
@pytest.mark.parametrize("total", ["sum", "mean"])
@pytest.mark.parametrize(
    ("scores", "warns"),
    [
        pytest.param([*FULL, [-3, -4, -5]], True, id="runs away"),
        pytest.param([*FULL, [-3, -2, -3]], True, id="falls at an ordinary distance"),
        pytest.param([*FULL, [-3, -4, -10]], True, id="small penalty"),
        pytest.param([*CONSTANT, [-1, -1, 5], [-1, -1]], True, id="a goal and a pit"),
        pytest.param([*FULL, [-3, -4, -100]], False, id="large penalty"),
        pytest.param([*FULL, [-3, -2, -1]], False, id="reaches the goal"),
        pytest.param([*CONSTANT, [-1] * 7], False, id="a cost per step"),
        pytest.param([*CONSTANT, [-1, -1, 0]], False, id="a free last step"),
        pytest.param([[1] * HORIZON, [1, 1, 0]], False, id="a bonus per step"),
        pytest.param([[1] * HORIZON, [-2] * HORIZON, [-1, -2, -3]], False, id="a velocity"),
        pytest.param([[-3, -4, -5], [-3, -2, -3]], False, id="a time limit of its own"),
        pytest.param(FULL, False, id="no end"),
    ],
)
def test_the_probe_warns_only_of_failures_that_gain(scores, warns, total, scale):
    task = dataclasses.replace(WALK, total=total)
    probe = episodes_of(task, [[scale * score for score in row] for row in scores])
    assert bool(probe_warning(task, probe)) == warns


@pytest.mark.parametrize(("reached", "warns"), [(False, True), (True, False)])
def test_the_last_milestone_tells_a_success_from_a_failure(reached, warns):
    task = dataclasses.replace(WALK, milestones={"home": "got home"})
    assert bool(probe_warning(task, episodes_of(task, [*CONSTANT, [-1, -1]], [False, False, reached]))) == warns


def test_a_bonus_on_the_last_step_is_no_escape_from_a_cost():
    task = dataclasses.replace(WALK, milestones={"coin": "took the coin"})
    assert probe_warning(task, episodes_of(task, [[0] * HORIZON, [0, 1]], [False, False])) is None


@pytest.mark.parametrize(
    ("total", "short", "warns"), [("last", [9, 8, 6], True), ("last", [9, 8, -30], False), ("max", [9, 8, 6], False)]
)
def test_an_end_can_stop_the_fall_of_a_last_score(total, short, warns):
    task, falling = dataclasses.replace(WALK, total=total), [[9, 8, 8, 6, 4, 2, 0, -2, -4, -6, -8, -10]] * 2
    assert bool(probe_warning(task, episodes_of(task, [*falling, short]))) == warns


def test_a_design_counts_only_if_the_score_is_a_cost_and_it_often_gains():
    failures = gainful_failures(WALK, episodes_of(WALK, [[-3, -4, -5], [-3, -4, -5, -6]]))
    costs, velocities = episodes_of(WALK, FULL), episodes_of(WALK, [[1] * HORIZON, [-2] * HORIZON])
    assert failures == [3, 4]
    assert "2 of the 8 evaluation episodes of design d" in design_warning(WALK, costs, "d", failures, 8)
    assert design_warning(WALK, costs, "d", failures, 9) is None
    assert design_warning(WALK, velocities, "d", failures, 2) is None


@pytest.mark.parametrize(
    ("total", "after_end", "of", "warns"),
    [
        ("sum", -25, np.sum, False),
        ("mean", -2, np.mean, True),
        ("mean", cost, np.mean, False),
        ("max", 7, np.max, False),
        ("last", -25, lambda x, axis: x[:, -1], False),
    ],
)
def test_the_steps_after_an_end_get_their_score(total, after_end, of, warns):
    task = load_task(WALK, evaluator=cliff(total=total, score_after_end=after_end))
    probe = random_rollouts(task, 0, 16)
    scores = -20 - probe.steps.next_obs[..., 0]
    rest = scores[np.arange(16), probe.length - 1][:, None] if callable(after_end) else after_end
    assert probe.length.min() < probe.length.max() == HORIZON
    np.testing.assert_allclose(probe.outcome, of(np.where(probe.valid, scores, rest), axis=1), rtol=1e-5)
    assert bool(probe_warning(task.definition, probe)) == warns


def test_the_score_after_an_end_is_part_of_the_identity():
    rules = [None, -25, -26, cost, lambda step: 2 * cost(step)]
    assert len({load_task(WALK, evaluator=cliff(score_after_end=rule)).digest for rule in rules}) == len(rules)


@pytest.mark.parametrize("after_end", ["worst", float("nan"), lambda step: jnp.zeros(2), lambda step: None])
def test_a_score_after_an_end_must_be_one_number(after_end):
    with pytest.raises(UserError, match="`score_after_end` must"):
        load_task(WALK, evaluator=cliff(score_after_end=after_end))


def test_a_fault_in_a_files_score_after_an_end_is_shown_with_its_line(tmp_path):
    (evaluator := tmp_path / "evaluator.py").write_text(
        "from farl_jax.tasks import Evaluator\n"
        "evaluator = Evaluator('a cost', lambda step: -1.0, score_after_end=lambda step: 1 / 0)\n"
    )
    with pytest.raises(UserError, match="line 2, raised ZeroDivisionError"):
        load_task("doorkey", evaluator=evaluator)


def test_check_and_a_dry_run_warn_from_the_probe(capsys):
    check({"task": WALK, "evaluator": cliff()})
    printed = capsys.readouterr().out
    assert "warning: ending an episode early raises the outcome" in printed and "score_after_end" in printed
    with pytest.warns(UserWarning, match="of 24 random episodes ended early"):
        farl_jax.search(task=WALK, evaluator=cliff(), budget="smoke", dry_run=True, verbose=False)
    assert capsys.readouterr().out == ""


def test_train_warns_of_an_end_that_only_a_policy_reaches_and_again_on_resume(tmp_path):
    evaluator = cliff(edge=11, score_after_end=-15)
    keys = {"reward": lambda step: 1.0 * step.action, "steps": 3000, "seed": 1, "out": tmp_path, "verbose": False}
    assert (random_rollouts(load_task(WALK, evaluator=evaluator), 1, 16).length == HORIZON).all()
    for _ in range(2):
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = farl_jax.train(task=WALK, evaluator=evaluator, **keys)
        (text,) = [str(warning.message) for warning in caught if "early" in str(warning.message)]
        assert "10 of the 10 evaluation episodes" in text
    # Eleven steps to the right from a start in (0, 1) cost 286 to 297, and the twelfth step comes after the end.
    assert -297 - 15 < result.outcome["mean"] < -286 - 15
