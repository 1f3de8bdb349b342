"""Holds what the adapters share: a common form of state, the default goal and outcome, and the action spaces."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from farl_jax.errors import UserError
from farl_jax.tasks.adapters.naming import SampledQuantities, named_fields
from farl_jax.tasks.batching import LIGHT_WORK_LEVEL, compiler_options, vmap_envs
from farl_jax.tasks.dynamics import Functions, Simulator, cast_like, without_weak_types
from farl_jax.tasks.interface import Actions, Box, Discrete, Field
from farl_jax.tasks.task import Feedback, Task

DEFAULT_HORIZON = 1000  # This is the horizon of an environment that has no time limit.
# The adapters name an observation's values from this many random episodes, each of this many steps.
SAMPLED_EPISODES, SAMPLED_STEPS = 8, 12
BOX_ACTIONS = "a vector Box of floats with finite bounds"


class AdaptedState(NamedTuple):
    """The state of an adapted task: the environment's own `state`, and what its last step or its reset returned."""

    state: Any
    obs: Any
    reward: Any = 0.0
    terminated: Any = False
    info: Any = ()
    truncated: Any = False


def task_of(dynamics: Functions | Simulator, actions: Actions, horizon: int, fields: tuple[Field, ...]) -> Task:
    """Build a task whose states are `AdaptedState`s and whose outcome is the native return.

    The goal does not name the environment, so that a proposer cannot look up a known solution.
    """

    def feedback(before: AdaptedState, action: jax.Array, after: AdaptedState) -> Feedback:
        return Feedback(after.reward, after.terminated, after.reward, {}, dict(after.info), after.truncated)

    return Task(
        goal="Earn as high a return as possible under the environment's own reward.",
        outcome="native return",
        horizon=horizon,
        fields=fields,
        actions=actions,
        dynamics=dynamics,
        observe=lambda moment: moment.obs,
        feedback=feedback,
        scored_by_reward=True,
    )


def jax_task(
    dynamics: Functions, actions: Actions, horizon: int, name_quantities: Callable[[Any], SampledQuantities]
) -> Task:
    """Build a task from pure JAX dynamics on `AdaptedState`s, and name its fields from a few random episodes.

    `name_quantities` takes the environment's own states, with the leading axis [samples], and returns the named
    quantities with which the observation is matched.
    """
    moments = sampled_moments(dynamics, actions)[1]
    return task_of(dynamics, actions, horizon, named_fields(np.asarray(moments.obs), name_quantities(moments.state)))


def sampled_moments(dynamics: Functions, actions: Actions) -> tuple[AdaptedState, AdaptedState]:
    """Return the states before and after each step of a few random episodes, with the leading axis [samples]."""

    def episode(key: jax.Array) -> Any:
        def step(moment: AdaptedState, key: jax.Array) -> tuple[AdaptedState, Any]:
            action_key, step_key = jax.random.split(key)
            after = dynamics.step(moment, actions.from_policy(actions.sample(action_key)), step_key)
            return (after := cast_like(moment, after)), (moment, after)

        first = without_weak_types(dynamics.reset(key))
        return jax.lax.scan(step, first, jax.random.split(key, SAMPLED_STEPS))[1]

    sample = jax.jit(lambda keys: vmap_envs(episode, keys), compiler_options=compiler_options(LIGHT_WORK_LEVEL))
    moments = sample(jax.random.split(jax.random.key(0), SAMPLED_EPISODES))
    return jax.tree.map(lambda x: x.reshape(SAMPLED_EPISODES * SAMPLED_STEPS, *x.shape[2:]), moments)


def functions_of(env: Any, repeat: int = 1) -> Functions:
    """Wrap an environment that uses Brax's form of `State`, as Playground's do too, as dynamics on `AdaptedState`s.

    Each action is applied `repeat` times, and the rewards are summed. The state's metrics become `info`.
    """

    def to_moment(state: Any, reward: Any) -> AdaptedState:
        obs = state.obs["state"] if isinstance(state.obs, dict) else state.obs
        return AdaptedState(state, obs, reward, state.done != 0, dict(state.metrics))

    def step(before: AdaptedState, action: jax.Array, key: jax.Array) -> AdaptedState:
        # The state is copied because `env.step` changes its dicts in place.
        state, reward = jax.tree.map(lambda x: x, before.state), 0.0
        for _ in range(repeat):
            state = env.step(state, action)
            reward += state.reward
        return to_moment(state, reward)

    return Functions(lambda key: to_moment(env.reset(key), 0.0), step)


def default_action_names(count: int) -> tuple[str, ...]:
    """Return the default action names: `action_0`, `action_1` and so on."""
    return tuple(f"action_{i}" for i in range(count))


def actuator_names(model: Any, count: int) -> tuple[str, ...]:
    """Name `count` actions after a MuJoCo model's actuators, or after the joints of those that have no name.

    The actions are numbered instead if there is no model, or if it does not have one actuator per action.
    """
    if model is None or model.nu != count:
        return default_action_names(count)
    joints = [
        model.joint(i).name if kind == 0 else ""
        for kind, i in zip(model.actuator_trntype, model.actuator_trnid[:, 0], strict=True)
    ]
    return tuple(model.actuator(i).name or joints[i] or default_action_names(count)[i] for i in range(count))


def actions_of(space: Any, model: Any = None, supported: str = f"Discrete, or {BOX_ACTIONS}") -> Actions:
    """Convert a Gymnasium or gymnax action space. It is recognised by its class name, which both libraries share.

    `supported` is what the error for any other space lists.
    """
    if type(space).__name__ == "Discrete":
        return Discrete(default_action_names(int(space.n)))
    if type(space).__name__ == "Box" and len(shape := _shape(space)) <= 1:
        low, high = (np.broadcast_to(np.asarray(bound, float), shape).ravel() for bound in (space.low, space.high))
        if np.isfinite([low, high]).all() and np.issubdtype(space.dtype, np.floating):
            return Box(actuator_names(model, low.size), tuple(low.tolist()), tuple(high.tolist()))
    raise unsupported("action", space, supported)


def unsupported(what: str, space: Any, supported: str, where: str = "") -> UserError:
    """Return the error for an unsupported space. `what` is `action` or `observation`, and `where` names a part."""
    described = f"{type(space).__name__}{_shape(space) if type(space).__name__ == 'Box' else ''}"
    advice = "In a task file, register a wrapper that converts it, and give that id to `environment_task`"
    return UserError(f"the {what} space {described}{where} is not supported; it must be {supported}. {advice}.")


def check_engine(library: str, physics: str, engines: Sequence[str]) -> None:
    """Raise a `UserError` unless `physics` is `auto` or one of the library's `engines`."""
    if physics not in ("auto", *engines):
        raise UserError(f"{library} cannot run physics={physics}; choose from {', '.join(['auto', *engines])}")


def _shape(space: Any) -> tuple[int, ...]:
    return tuple(np.atleast_1d(space.shape).astype(int).tolist())
