"""What a user is told when MJX cannot run a model, or when a simulation becomes unstable."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from farl_jax import UserError, load_task
from farl_jax.tasks import Evaluator, mjx, mujoco_task
from farl_jax.tasks.mujoco_log import disable_default_log_file
from farl_jax.tasks.rollouts import random_rollouts

SLED = """<mujoco><option timestep="0.02" {option}><flag constraint="disable"/></option><worldbody>
  <body><joint name="rail" type="slide" axis="1 0 0"/><geom size="0.1" mass="1"/><site name="eye"/></body>
</worldbody><actuator><position joint="rail" ctrlrange="-1 1" {actuator}/></actuator>
<sensor>{sensor}</sensor></mujoco>"""


def sled(physics, option="", actuator="", sensor="", score=lambda step: 0.0, seconds=1):
    model = SLED.format(option=option, actuator=actuator, sensor=sensor)
    return load_task(mujoco_task(model, goal="", evaluator=Evaluator("", score), seconds=seconds), physics=physics)


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"sensor": '<rangefinder site="eye"/>'}, "MJX's own code raised"),
        ({"actuator": 'armature="0.1"'}, "would ignore an actuator's `armature`"),
        ({"actuator": 'damping="0.1"'}, "would ignore an actuator's `damping`"),
        ({"actuator": 'delay="0.04" nsample="3"'}, "would ignore an actuator's `delay`"),
        ({"option": 'actuatorgroupdisable="0"'}, "would ignore the option `actuatorgroupdisable`"),
        ({"sensor": '<jointpos joint="rail" delay="0.04" nsample="3"/>'}, "would ignore a sensor's `delay`"),
    ],
)
def test_a_model_that_mjx_cannot_run_names_mjx_and_the_way_out(parts, cause):
    with pytest.raises(UserError, match=f"(?s)^MJX cannot run this model: .*{cause}.*physics=native"):
        sled("mjx", **parts)


@pytest.mark.parametrize("function", ["put_model", "kinematics", "step"])
def test_any_exception_in_mjx_is_blamed_on_mjx(function, monkeypatch):
    monkeypatch.setattr(mjx.mjx, function, lambda *_, **__: {}["missing"])
    with pytest.raises(UserError, match=r"^MJX cannot run this model: MJX's own code raised KeyError.*physics=native"):
        random_rollouts(sled("mjx"), 0, 1)


def test_an_exception_in_the_tasks_own_code_is_not_blamed_on_mjx():
    with pytest.raises(UserError, match=r"test_engine_failures.py, line \d+, raised ZeroDivisionError"):
        sled("mjx", score=lambda step: 1 / 0)


@pytest.mark.parametrize("physics", ["native", "mjx"])
def test_an_unstable_model_gets_advice_and_leaves_no_log_file(physics, tmp_path, monkeypatch):
    """The episode is so short that the state grows huge but does not overflow."""
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=r"unstable. Shorten the model's timestep, which is 0.02 s, or lower .* gains"):
        random_rollouts(sled(physics, actuator='kp="1e5"', seconds=0.24), 0, 2)
    assert list(tmp_path.iterdir()) == []


def test_an_evaluator_that_is_not_finite_is_not_blamed_on_the_timestep():
    with pytest.raises(UserError, match=r"under random actions$"):
        random_rollouts(sled("native", score=lambda step: jnp.log(-1.0)), 0, 2)


def test_the_callers_warning_handler_still_hears_of_instability():
    heard, task = [], sled("native", actuator='kp="1e12"')
    keys, active = jax.random.key(0)[None], jnp.ones(1, bool)
    mujoco.set_mju_user_warning(heard.append)
    try:
        disable_default_log_file()
        after = task.simulator.step(task.simulator.reset(keys, active), jnp.ones((1, 1)), keys, active)
        assert np.isnan(after.state.qpos).all() and "unstable" in heard[0]
    finally:
        mujoco.set_mju_user_warning(None)


def test_a_log_file_that_the_caller_chose_is_still_written(tmp_path):
    before, chosen = mujoco.MjLogConfig.get(), mujoco.MjLogConfig.get()
    chosen.logto_file, chosen.logfile = True, str(tmp_path / "mine.txt")
    chosen.set()
    try:
        disable_default_log_file()
        with pytest.raises(UserError):
            random_rollouts(sled("native", actuator='kp="1e12"'), 0, 1)
    finally:
        before.set()
    assert "unstable" in (tmp_path / "mine.txt").read_text()


def test_another_librarys_use_of_mujoco_leaves_no_log_file(tmp_path):
    model = SLED.format(option="", actuator="", sensor="")
    script = (
        "import mujoco, farl_jax.tasks.adapters.naming\n"
        f"data = mujoco.MjData(model := mujoco.MjModel.from_xml_string({model!r}))\n"
        "data.qvel = 1e20\nmujoco.mj_step(model, data)"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "unstable" in done.stdout + done.stderr and list(tmp_path.iterdir()) == []
