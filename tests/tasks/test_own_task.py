import json
import shlex

import guide
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import farl_jax
from farl_jax import ProgramError, UserError, load_task
from farl_jax.cli.main import run
from farl_jax.tasks import Evaluator, mujoco_task
from farl_jax.tasks.loading import build_task
from farl_jax.tasks.rollouts import random_rollouts

BOX = """<mujoco><option timestep="0.003"/><worldbody><site name="mark"/>
  <body name="box"><joint name="rail" type="slide" axis="1 0 0" range="-1 1"/><geom size="0.1" mass="2"/></body>
</worldbody><sensor><jointvel name="speed" joint="rail"/></sensor></mujoco>"""


def box(total="sum", **arguments):
    evaluator = Evaluator("offset", lambda step: step.next_obs.rail_offset - 5, total)
    task = mujoco_task(
        BOX, goal="", evaluator=evaluator, seconds=0.2, control_hz=20, **{"control": "torque"} | arguments
    )
    return build_task("box", "", task, "withheld", "native")


def test_the_guide_goes_from_a_model_to_a_finished_search(tmp_path, monkeypatch, capfd):
    """With one change: the policy is not shown the joints' velocities, which rewards may still read."""
    guide.files(tmp_path, guide.argument('reward_only=["shoulder_velocity", "elbow_velocity"]'))
    monkeypatch.chdir(tmp_path)
    for _, command, *arguments in map(shlex.split, guide.COMMANDS.splitlines()):
        assert run(command, arguments) == 0
    printed, result = (
        " ".join(capfd.readouterr().out.split()),
        json.loads((tmp_path / "reach-run/result.json").read_text()),
    )
    assert "tip (3,) obs[5:8] position of the site tip" in printed and "for rewards" in printed
    assert len(guide.TASK.splitlines()) < 40 and "warning" not in printed and "refused" not in printed
    assert result["fully_withheld"] and {row["status"] for row in result["designs"]} == {"ok"}
    assert result["outcome"]["milestones"]["near"] > 0.5
    assert farl_jax.load_policy("reach-run")(np.zeros(8)).shape == (2,)

    (tmp_path / "p.py").write_text("reward = lambda step: step.obs.elbow_velocity\nobserve = lambda obs: obs.vector")
    assert farl_jax.load_program("p.py", "reach.py").width == 8
    (tmp_path / "p.py").write_text("observe = lambda obs: obs.elbow_velocity[None]")
    with pytest.raises(ProgramError, match="for rewards only"):
        farl_jax.load_program("p.py", "reach.py")


def test_torque_control_at_its_rate_follows_newtons_law_for_each_random_mass():
    task = box(strength=4, randomise={"box.mass": (1, 3), "mark.pos": ([1, 2, 3], [2, 2, 3])})
    keys, active = jax.random.split(jax.random.key(0), 8), jnp.ones(8, bool)
    after = task.simulator.step(task.simulator.reset(keys, active), jnp.full((8, 1), 0.5), keys, active)
    mass, (_, velocity, x, y, _, sensed) = (
        after.hidden.edits["body_mass"][:, 1],
        jax.vmap(task.definition.observe)(after.state).T,
    )
    assert task.definition.horizon == 4 and 1 <= mass.min() < mass.max() - 0.5 < 2.5
    np.testing.assert_allclose([velocity, sensed], [0.5 * 4 / mass * 0.05] * 2, rtol=1e-5)
    assert 1 <= x.min() < x.max() <= 2 and (y == 2).all() and not task.fully_withheld


def test_position_control_settles_at_the_share_of_the_range():
    model = box(control="position", strength=50).definition.dynamics.model
    data = mujoco.MjData(model)
    data.ctrl = 0.5
    mujoco.mj_step(model, data, 1000)
    assert model.actuator_ctrlrange.tolist() == [[-1, 1]] and data.qpos[0] == pytest.approx(0.5, abs=1e-3)


@pytest.mark.parametrize(("total", "of"), [("mean", np.mean), ("max", np.max), ("last", lambda x, axis: x[:, -1])])
def test_scores_add_up_by_the_total(total, of):
    probe = random_rollouts(box(total), 0, 4)
    np.testing.assert_allclose(probe.outcome, of(probe.steps.next_obs[..., 0] - 5, axis=1), rtol=1e-6)


def test_a_changed_model_is_another_task(tmp_path):
    sizes = ["0.02", "0.02", "0.03"]
    first, same, other = (load_task(guide.files(tmp_path, ('size="0.02"', f'size="{size}"'))) for size in sizes)
    assert first is same and first.digest != other.digest


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("next_obs.tip", "next_obs.tpi"), "line 9, raised AttributeError: unknown field 'tpi'. Did you mean tip?"),
        (("distance(step) < 0.05", "step.obs.tip"), r"score must be one number for a step, but has shape \(3,\)"),
        (('"last"', '"lats"'), "Did you mean last?"),
        (('"arm.xml"', '"leg.xml"'), "there is no model file"),
        (("<worldbody>", "<wordbody>"), "MuJoCo cannot load"),
        (('"position"', '"model"'), "the model has no actuator"),
        ((' range="0 150"', ""), "needs a range for the joint elbow"),
        (("target.pos", "targt.pos"), "Did you mean target?"),
        (("elbow.qpos", "elbow.angle"), "unknown property 'angle'"),
        (("(0.5, 1.5)", "(1.5, 0.5)"), "from a lower to a higher value"),
        (("(0.5, 1.5)", "0.5"), r"must be \(low, high\)"),
        (("control_hz=20", "control_hz=0"), "control_hz from 1"),
        (guide.argument('observed=["elbow"]'), "Did you mean elbow_angle"),
        (guide.argument('keyframe="home"'), "unknown keyframe 'home'"),
    ],
)
def test_a_mistake_in_the_guides_files_is_named(tmp_path, change, cause):
    with pytest.raises(UserError, match=cause):
        load_task(guide.files(tmp_path, change))


def test_a_model_that_mjx_refuses_names_the_way_out(tmp_path, capfd):
    pair = '<geom type="box" pos="1 1 1" size="0.1 0.1 0.1"/><site name="target"'
    path = guide.files(tmp_path, ('<site name="target"', pair), ('type="capsule"', 'type="cylinder"'))
    assert run("check", [f"task={path}", "physics=mjx"]) == 2
    assert "CYLINDER" in (error := capfd.readouterr().err) and "physics=native" in error


PURE = """
import itertools, jax, jax.numpy as jnp, numpy as np
from farl_jax.tasks import *
calls = itertools.count()
def task(access):
    return Task(
        goal="", outcome="", horizon=3, fields=(), actions=Box(("a", "b")), observe=lambda x: x[None],
        dynamics=Functions(jax.random.normal, lambda x, action, key: {step}),
        feedback=lambda before, action, after: Feedback({reward}, {ends}, {score}),
    )
"""
UNSEEDED = "jax.pure_callback(lambda x: x * 0 + next(calls), x, x, vmap_method='expand_dims')"


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"step": "x + action[0]", "score": "0.0"}, 0, "action b changes nothing warning: every random episode has"),
        ({"step": "x + 1"}, 2, "no action changes"),
        ({"step": UNSEEDED}, 2, "two different episodes"),
        ({"step": "x + action"}, 2, "must keep the structure and shapes"),
        ({"reward": "jnp.log(-jnp.abs(after))"}, 2, "native reward is not finite"),
        ({"ends": "True"}, 2, "ends at its first step"),
    ],
)
def test_check_finds_what_is_wrong_with_a_pure_jax_task(tmp_path, capfd, change, status, message):
    parts = {"step": "x + action.sum()", "reward": "0.0", "ends": "False", "score": "after"} | change
    (tmp_path / "mine.py").write_text(PURE.format(**parts))
    assert run("check", [f"task={tmp_path / 'mine.py'}"]) == status
    assert message in " ".join("".join(capfd.readouterr()).split())
