"""Adapts MuJoCo Playground's environments, which are named `playground:ID`, with their domain randomisers."""

import contextlib
import copy
import dataclasses
import io
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.adapters.foreign import (
    AdaptedState,
    actuator_names,
    check_engine,
    functions_of,
    sampled_moments,
    task_of,
)
from farl_jax.tasks.adapters.naming import model_quantities, named_fields, tree_quantities
from farl_jax.tasks.adapters.robot_naming import robot_fields, robot_quantities
from farl_jax.tasks.extras import package_folder
from farl_jax.tasks.interface import Box
from farl_jax.tasks.mjx import mjx, without_iteration_warnings
from farl_jax.tasks.quantities import ARRAYS
from farl_jax.tasks.task import Task
from farl_jax.tasks.warp import import_warp

RANDOM_MODELS = 1024  # A domain randomiser draws this many models once, and each episode takes one of them.
_PRIVILEGED, _MODEL = "privileged_state", "model_number"


def adapt(name: str, physics: str) -> tuple[Task, str]:
    """Return the task for a Playground environment, and the name of its engine."""
    check_engine("Playground", physics, ["mjx", "warp"])
    package_folder("mujoco_playground", "playground")
    from mujoco_playground import dm_control_suite, registry

    if name not in registry.ALL_ENVS:
        raise UserError(unknown("Playground id", name, registry.ALL_ENVS))
    config = registry.get_default_config(name)
    if physics == "auto":
        has_cuda = jax.default_backend() == "gpu" and import_warp().is_cuda_available()
        physics = "warp" if config.impl == "warp" and has_cuda else "mjx"
    environment = _load(registry, name, config, physics)
    env = environment.env
    actions, repeat = Box(actuator_names(env.mj_model, env.action_size)), config.action_repeat
    dynamics = functions_of(environment, repeat)
    before, moments = sampled_moments(dynamics, actions)
    states, seen = moments.state, np.asarray(moments.obs)
    arrays = {array: getattr(states.data, array) for array in ARRAYS}
    fields = named_fields(seen, {**tree_quantities(states.info), **model_quantities(env.mj_model, arrays)})
    task = task_of(dynamics, actions, config.episode_length // repeat, fields)
    is_robot = name not in dm_control_suite.ALL_ENVS
    return _with_robot_fields(task, env.mj_model, before, moments) if is_robot else task, physics


def _load(registry: Any, name: str, config: Any, physics: str) -> "_Environment":
    """Load an environment on the engine `mjx` or `warp`, with the models of its randomiser if it has one."""
    config.impl = "warp" if physics == "warp" else "jax"
    if physics == "warp":
        import_warp()
    env = registry.load(name, config)
    if physics == "warp":
        env._mjx_model = without_iteration_warnings(env.mjx_model)
    with contextlib.redirect_stdout(io.StringIO()):  # Playground prints a line if there is no randomiser.
        randomiser = registry.get_domain_randomizer(name)
    return _Environment(env, config, _random_models(env.mjx_model, randomiser) if randomiser else {})


def _with_robot_fields(task: Task, model: Any, before: AdaptedState, after: AdaptedState) -> Task:
    """Name more of a robot's values from sampled steps, and append its privileged state as fields for rewards only."""
    states, seen = after.state, np.asarray(after.obs)
    hidden = np.asarray(states.obs.get(_PRIVILEGED, seen) if isinstance(states.obs, dict) else seen)
    # A privileged state usually begins with a copy of the policy's.
    start = seen.shape[1] * np.array_equal(hidden[:, : seen.shape[1]], seen)
    fields = robot_fields(seen, hidden[:, start:], robot_quantities(model, before.state, states), task.fields)

    def observe(moment: AdaptedState) -> jax.Array:
        return jnp.hstack([moment.obs, moment.state.obs[_PRIVILEGED][start:]])

    has_privileged = hidden.shape[1] > start
    return dataclasses.replace(task, fields=fields, observe=observe if has_privileged else task.observe)


def _random_models(model: Any, randomiser: Callable[..., Any]) -> dict[str, np.ndarray]:
    """Return the values [RANDOM_MODELS, ...] of each of the model's arrays that the randomiser changes."""
    models, axes = randomiser(model, jax.random.split(jax.random.PRNGKey(0), RANDOM_MODELS))
    arrays = [field.name for field in dataclasses.fields(model) if isinstance(getattr(model, field.name), jax.Array)]
    return {name: np.asarray(getattr(models, name)) for name in arrays if getattr(axes, name) is not None}


@dataclasses.dataclass(frozen=True)
class _Environment:
    """A Playground environment whose episodes each have one of the `random_models`, if there are any.

    On Warp, a state holds none of the solver's arrays. All environments of a batch share those, so they could not be
    reset one by one, and each step computes them anew.
    """

    env: Any
    config: Any
    random_models: Mapping[str, np.ndarray]

    def reset(self, key: jax.Array) -> Any:
        if not self.random_models:
            return self._carried(self.env.reset(key))
        key, model_key = jax.random.split(key)
        number = jax.random.randint(model_key, (), 0, RANDOM_MODELS)
        state = self._with_model(number).reset(key)
        return self._carried(state.replace(info={**state.info, _MODEL: number}))

    def step(self, state: Any, action: jax.Array) -> Any:
        if self.config.impl == "warp":
            sizes = {name: self.config.get(name) for name in ("naconmax", "naccdmax", "njmax")}
            empty = mjx.make_data(self.env.mj_model, impl="warp", **sizes)
            state = state.replace(data=state.data.replace(_impl=empty._impl))
        env = self._with_model(state.info[_MODEL]) if self.random_models else self.env
        return self._carried(env.step(state, action))

    def _carried(self, state: Any) -> Any:
        return state.replace(data=state.data.replace(_impl=None)) if self.config.impl == "warp" else state

    def _with_model(self, number: jax.Array) -> Any:
        """Return a copy of the environment with another model, which is how Playground's own wrapper sets one."""
        env, values = copy.copy(self.env), {name: jnp.asarray(x)[number] for name, x in self.random_models.items()}
        env._mjx_model = self.env.mjx_model.replace(**values)
        return env
