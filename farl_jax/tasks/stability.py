"""Advises on a MuJoCo model whose simulation has become unstable."""

from typing import Any

import numpy as np

from farl_jax.tasks.dynamics import Mujoco
from farl_jax.tasks.task import LoadedTask


def instability_advice(task: LoadedTask, obs: Any = np.nan) -> str:
    """Return sentences on how to make a MuJoCo task's simulation stable, to append to a report of non-finite values.

    Args:
        task: The task that gave a non-finite value.
        obs: The observations at which it did so, if they are known.

    Returns:
        The advice, which starts with a full stop. It is empty if the task is not MuJoCo's, or if the observations are
        finite, since the fault then lies in the evaluator.
    """
    dynamics = task.definition.dynamics
    if not isinstance(dynamics, Mujoco) or np.isfinite(obs).all():
        return ""
    advice = (
        ". The simulation has probably become unstable. Shorten the model's timestep, which is "
        f"{dynamics.model.opt.timestep:.3g} s, or lower its actuators' gains (`kp`, `kv`, `gear`, or the "
        "task's `strength`). It can also help to give the joints `armature` or `damping`, or to use the `implicitfast` "
        "integrator."
    )
    if task.physics != "native":
        advice += " MJX and Warp compute in single precision, so physics=native may stay stable."
    return advice
