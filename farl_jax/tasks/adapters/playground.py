"""Adapts MuJoCo Playground's environments, which are named `playground:ID`, on MJX's JAX implementation."""

from typing import Any

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.adapters.foreign import actuator_names, check_engine, functions_of, jax_task
from farl_jax.tasks.adapters.naming import SampledQuantities, model_quantities, tree_quantities
from farl_jax.tasks.extras import package_folder
from farl_jax.tasks.interface import Box
from farl_jax.tasks.quantities import ARRAYS
from farl_jax.tasks.task import Task


def adapt(name: str, physics: str) -> tuple[Task, str]:
    """Return the task for a Playground environment, and the name of its engine."""
    check_engine("Playground", physics, ["mjx"])
    package_folder("mujoco_playground", "playground")
    from mujoco_playground import registry

    if name not in registry.ALL_ENVS:
        raise UserError(unknown("Playground id", name, registry.ALL_ENVS))
    config = registry.get_default_config(name)
    env = registry.load(name, config, {"impl": "jax"})

    def state_quantities(states: Any) -> SampledQuantities:
        return {
            **tree_quantities(states.info),
            **model_quantities(env.mj_model, {a: getattr(states.data, a) for a in ARRAYS}),
        }

    actions, repeat = Box(actuator_names(env.mj_model, env.action_size)), config.action_repeat
    return jax_task(functions_of(env, repeat), actions, config.episode_length // repeat, state_quantities), "mjx"
