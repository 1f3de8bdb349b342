"""Adapts Brax's environments, which are named `brax:ID`, on any of Brax's physics pipelines.

Brax's wrappers are not used, because their automatic reset never draws a new start.
"""

import contextlib
import io
import warnings
from typing import Any

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.adapters.foreign import DEFAULT_HORIZON, actuator_names, check_engine, functions_of, jax_task
from farl_jax.tasks.adapters.naming import SampledQuantities, model_quantities, tree_quantities
from farl_jax.tasks.interface import Box
from farl_jax.tasks.task import Task

with contextlib.redirect_stdout(io.StringIO()):  # Importing MJX prints two lines if Warp is not installed.
    from brax import envs

PIPELINES = ("generalized", "spring", "positional", "mjx")


def adapt(name: str, physics: str) -> tuple[Task, str]:
    """Return the task for a Brax environment, and the name of the engine that it runs on."""
    check_engine("Brax", physics, PIPELINES)
    if name not in envs._envs:
        raise UserError(unknown("Brax id", name, envs._envs))
    try:
        with warnings.catch_warnings(action="ignore"):  # Brax warns that only its trainers are still maintained.
            env = envs.get_environment(name, **({} if physics == "auto" else {"backend": physics}))
    except (ValueError, NotImplementedError) as error:
        raise UserError(f"Brax cannot run {name} with physics={physics}: {error}. Try physics=auto.") from error
    model = getattr(getattr(env, "sys", None), "mj_model", None)

    def state_quantities(states: Any) -> SampledQuantities:
        if model is None:
            return tree_quantities(states.pipeline_state)
        return model_quantities(model, {"qpos": states.pipeline_state.q, "qvel": states.pipeline_state.qd})

    actions = Box(actuator_names(model, env.action_size))
    return jax_task(functions_of(env), actions, DEFAULT_HORIZON, state_quantities), env.backend if model else "jax"
