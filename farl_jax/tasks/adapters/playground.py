"""Adapts MuJoCo Playground's environments, which are named `playground:ID`, on MJX's JAX implementation."""

from typing import Any

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.adapters.foreign import actuator_names, functions_of, jax_task, only_engine
from farl_jax.tasks.adapters.naming import Named, of_model, of_tree
from farl_jax.tasks.extras import package_folder
from farl_jax.tasks.interface import Box
from farl_jax.tasks.quantities import ARRAYS
from farl_jax.tasks.task import Task


def adapt(name: str, physics: str) -> tuple[Task, str]:
    """Return the task for a Playground environment, and the name of its engine."""
    only_engine("Playground", physics, ["mjx"])
    package_folder("mujoco_playground", "playground")
    from mujoco_playground import registry

    if name not in registry.ALL_ENVS:
        raise UserError(unknown("Playground id", name, registry.ALL_ENVS))
    config = registry.get_default_config(name)
    env = registry.load(name, config, {"impl": "jax"})

    def state_quantities(states: Any) -> Named:
        return {**of_tree(states.info), **of_model(env.mj_model, {a: getattr(states.data, a) for a in ARRAYS})}

    actions, repeat = Box(actuator_names(env.mj_model, env.action_size)), config.action_repeat
    return jax_task(functions_of(env, repeat), actions, config.episode_length // repeat, state_quantities), "mjx"
