"""The solver counts that a model gets on MJX."""

import dataclasses
from pathlib import Path

import guide
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from farl_jax import UserError, load_task
from farl_jax.tasks import Discrete, Evaluator, Start, mujoco_task, solver
from farl_jax.tasks.loading import build_task
from farl_jax.tasks.mjx import MjxSimulator
from farl_jax.tasks.native import NativeSimulator
from farl_jax.tasks.solver import CANDIDATE_COUNTS, DEFAULT_COUNTS, fit_solver
from farl_jax.tasks.warp import WarpSimulator

ASSETS = Path(gymnasium.__file__).parent / "envs/mujoco/assets"
# A ball that bounces on the floor and is pushed along it.
BALL = """<mujoco>
  <option timestep="0.01" {}/>
  <worldbody>
    <geom type="plane" size="5 5 1"/>
    <body pos="0 0 0.15">
      <joint name="along" type="slide" axis="1 0 0"/><joint name="up" type="slide" axis="0 0 1"/>
      <geom size="0.1" mass="1"/>
    </body>
  </worldbody>
  <actuator><motor joint="along" ctrlrange="-20 20"/><motor joint="up" ctrlrange="-12 12"/></actuator>
</mujoco>"""


def task_on(model):
    return mujoco_task(model, goal="Move.", evaluator=Evaluator("x", score=lambda step: step.next_obs[0]), seconds=2)


def ball(option="", **changes):
    return dataclasses.replace(task_on(BALL.format(option)).dynamics, **changes)


def test_a_users_model_gets_fitted_counts_and_keeps_its_own_for_native_mujoco(tmp_path):
    task = load_task(guide.files(tmp_path), physics="mjx")
    on_mjx, native = task.simulator._model.opt, task.definition.dynamics.model.opt
    assert task.simulator.solver_counts == (on_mjx.iterations, on_mjx.ls_iterations) == (6, 8)
    assert (native.iterations, native.ls_iterations) == DEFAULT_COUNTS


@pytest.mark.parametrize(
    ("option", "changes", "expected"),
    [
        ("", {}, (6, 8)),
        ('iterations="30"', {}, (30, 8)),
        ('iterations="1" ls_iterations="60"', {}, (1, 60)),
        ("", {"mjx_options": {"ls_iterations": 50}}, (6, 50)),
        ("", {"mjx_options": {"iterations": 100, "ls_iterations": 3}}, (100, 3)),
        ("", {"mjx_edit": lambda model: setattr(model.opt, "iterations", 9)}, (9, 8)),
        ("", {"mjx_edit": lambda model: setattr(model.opt, "iterations", 100)}, (100, 8)),
    ],
)
def test_a_count_that_the_task_has_set_stays(option, changes, expected):
    assert fit_solver(ball(option, **changes)) == expected


def test_the_defaults_stay_if_no_rung_is_accurate(monkeypatch):
    monkeypatch.setattr(solver, "TOLERANCE", -1.0)
    assert fit_solver(ball()) == DEFAULT_COUNTS


def test_a_slower_solver_gets_more_iterations_and_always_the_same():
    dynamics = task_on(ASSETS / "hopper.xml").dynamics
    newton, conjugate_gradient = (dataclasses.replace(dynamics, mjx_options={"solver": kind}) for kind in (2, 1))
    assert fit_solver(newton) == fit_solver(newton) < fit_solver(conjugate_gradient)


def test_a_task_with_its_own_control_is_fitted_with_its_own_actions():
    dynamics = ball(control=lambda sim, action: {"ctrl": jnp.array([action - 0.5, -sim.qvel[1]])})
    assert fit_solver(dynamics, Discrete(("left", "right"))) in CANDIDATE_COUNTS
    assert fit_solver(dynamics) == DEFAULT_COUNTS


def test_a_faulty_reset_is_still_explained():
    task = dataclasses.replace(task_on(BALL.format("")), dynamics=ball(reset=lambda key: Start({"qpos": jnp.zeros(5)})))
    with pytest.raises(UserError, match=r"reset gives qpos the shape \(5,\)"):
        build_task("ball", "", task, "withheld", "mjx")


def velocity_errors(task, simulators, worlds):
    """Return each simulator's errors against native MuJoCo after one step, from states that the fit has not seen."""
    native, keys, active = (
        NativeSimulator(task.dynamics),
        jax.random.split(jax.random.key(1), worlds),
        np.ones(worlds, bool),
    )

    def step(physics, actions):
        after = native.step(physics, actions, keys, active)
        return after, (physics.state, actions, after.state.qvel)

    actions = task.actions.sample(jax.random.key(2), (128, worlds))
    played = jax.lax.scan(step, native.reset(keys, active), actions)[1]
    before, actions, qvel = jax.tree.map(lambda x: x[3::4].reshape(32 * worlds, *x.shape[2:]), played)
    keys, active = jax.random.split(jax.random.key(3), len(qvel)), jnp.ones(len(qvel), bool)

    def errors(simulator):
        placed = simulator.place(Start({"qpos": before.qpos, "qvel": before.qvel}), active)
        return jnp.abs(simulator.step(placed, actions, keys, active).state.qvel - qvel).max(axis=1)

    return [np.asarray(jax.jit(errors, static_argnums=0)(simulator)) for simulator in simulators]


def test_mjx_follows_native_mujoco_with_the_fitted_counts():
    task = task_on(BALL.format(""))
    (errors,) = velocity_errors(task, [MjxSimulator(task.dynamics)], worlds=2)
    assert errors.max() < solver.TOLERANCE


@pytest.mark.long
def test_warp_follows_native_mujoco_with_the_fitted_counts_and_prints_no_warning_of_them(capfd):
    pytest.importorskip("warp")
    task = task_on(BALL.format(""))
    fitted, starved = WarpSimulator(task.dynamics), WarpSimulator(ball('iterations="1" ls_iterations="1"'))
    errors, _ = velocity_errors(task, [fitted, starved], worlds=2)
    assert fitted.solver_counts == (6, 8) and errors.max() < solver.TOLERANCE
    assert "limit reached" not in capfd.readouterr().out


@pytest.mark.long
@pytest.mark.parametrize(("name", "worlds"), [("hopper", 8), ("ant", 2)])
def test_fitted_counts_are_as_accurate_on_mjx_as_the_defaults(name, worlds):
    task = task_on(ASSETS / f"{name}.xml")
    simulators = [MjxSimulator(task.dynamics), MjxSimulator(task.dynamics, solver_counts=DEFAULT_COUNTS)]
    fitted, full = (np.percentile(errors, [50, 95, 100]) for errors in velocity_errors(task, simulators, worlds))
    print(f"\n{name}: {simulators[0].solver_counts}; median, 95th percentile and worst {fitted}; at 100 and 50 {full}")
    assert simulators[0].solver_counts in CANDIDATE_COUNTS and (fitted <= 1.1 * full + solver.TOLERANCE).all()
