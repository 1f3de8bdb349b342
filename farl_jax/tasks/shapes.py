"""Checks a task against the task contract when it is loaded, and derives its `Interface`.

The task's functions are only traced for their shapes, so a faulty task is refused before anything runs.
"""

from collections.abc import Mapping
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.dynamics import Functions, Mujoco, Simulator, Start
from farl_jax.tasks.evaluator import measure_step
from farl_jax.tasks.interface import Access, Box, Field, Interface
from farl_jax.tasks.task import Feedback, Task, Total, score_after_end

# The fields of `MjData` that a task's reset or control may set, and the fields of `MjModel` that its reset may set.
_DATA_FIELDS = ("qpos", "qvel", "act", "ctrl", "mocap_pos", "mocap_quat", "qfrc_applied", "xfrc_applied")
_MODEL_FIELDS = (
    *("body_pos", "body_quat", "body_mass", "body_inertia", "body_ipos", "site_pos", "site_quat", "geom_friction"),
    *("dof_damping", "dof_armature", "jnt_stiffness", "actuator_gainprm", "actuator_biasprm", "actuator_forcerange"),
)
_MAX_HORIZON = 100_000


def interface_of(task: Task, simulator: Simulator, access: Access) -> Interface:
    """Trace a reset and a step of the task, and return its interface. Raise a `UserError` if it breaks the contract."""
    _check_declarations(task)

    def first_step(key: jax.Array) -> Any:
        dynamics, action = task.dynamics, task.actions.sample(key)
        if isinstance(dynamics, Mujoco):
            _check_start(dynamics, dynamics.start(key))
        state = jax.tree.map(lambda x: x[0], simulator.reset(key[None], jnp.ones(1, bool)).state)
        if isinstance(dynamics, Functions):
            _check_same_structure("the state", state, dynamics.step(state, action, key))
        elif isinstance(dynamics, Mujoco):
            inputs = dynamics.inputs(state, action)
            inputs = {name.replace("mocap_step", "mocap_pos"): values for name, values in inputs.items()}
            _check_arrays("control", inputs, _DATA_FIELDS, _blank_data(dynamics))
            if dynamics.update:
                _check_same_structure("`extra`", state.extra, dynamics.update(state, action, state, key))
        if not isinstance(feedback := task.feedback(state, action, state), Feedback):
            raise UserError(f"the task's feedback must return a Feedback, not {type(feedback).__name__}")
        if task.score_after_end is not None:
            score_after_end(task, state, action, state)
        if task.metrics:
            measure_step(task, state, action, state, feedback)
        return task.observe(state), feedback

    obs, feedback = jax.eval_shape(first_step, jax.random.key(0))
    if getattr(obs, "ndim", None) != 1:
        raise UserError(f"the task's observation must be a vector, but has shape {jax.tree.map(np.shape, obs)}")
    _check_feedback(task, feedback)
    info = {name: (value.shape, value.dtype.name) for name, value in feedback.info.items()}
    interface = Interface(obs.size, tuple(task.fields), task.actions, access, info)
    for field in task.fields:
        _check_field(field, interface)
    return interface


def _check_declarations(task: Task) -> None:
    """Check the horizon, the `total` and the action space, none of which needs a trace."""
    if not (isinstance(task.horizon, int | np.integer) and 0 < task.horizon <= _MAX_HORIZON):
        raise UserError(f"the task's horizon must be a whole number from 1 to {_MAX_HORIZON:,}, not {task.horizon!r}")
    if task.total not in get_args(Total):
        raise UserError(unknown("total", task.total, get_args(Total)))
    if isinstance(task.actions.names, str) or not task.actions.size:
        raise UserError(f"the task's actions need a tuple with a name for each, not {task.actions.names!r}")
    if isinstance(box := task.actions, Box):
        low, high = np.asarray(box.low), np.asarray(box.high)
        if not ({low.shape, high.shape} <= {(), (box.size,)} and np.isfinite(high - low).all() and np.all(low <= high)):
            raise UserError(f"the task's {box.size} actions need finite bounds, low to high, not {low} to {high}")


def _check_field(field: Field, interface: Interface) -> None:
    name = field.name
    if not name.isidentifier() or name.startswith("_") or name == "vector":
        raise UserError(f"the task's field {name!r} needs a name that can follow `obs.`, other than `vector`")
    if sum(other.name == name for other in interface.fields) > 1:
        raise UserError(f"the task has two fields named {name!r}")
    if not (np.size(field.index) and 0 <= np.min(field.index) <= np.max(field.index) < interface.size):
        raise UserError(f"the task's field {name!r} lies outside its observation of {interface.size}")
    if not interface.visible or (not field.reward_only and np.max(field.index) >= interface.visible):
        raise UserError("the task's reward-only fields must come last, after something that a policy can observe")


def _check_feedback(task: Task, feedback: Feedback) -> None:
    """Check that the feedback has the declared milestones, and that its reward, score and flags are scalars."""
    if set(feedback.milestones) != set(task.milestones):
        raise UserError(
            f"the task declares the milestones {sorted(task.milestones)}, "
            f"but its feedback gives {sorted(feedback.milestones)}"
        )
    scalars = {name: getattr(feedback, name) for name in ("score", "native_reward", "terminated", "truncated")}
    for name, value in {**scalars, **{f"milestone {k}": v for k, v in feedback.milestones.items()}}.items():
        if (shape := getattr(value, "shape", None)) != ():
            problem = "is not a number" if shape is None else f"has shape {shape}"
            raise UserError(f"the task's {name} must be one number for a step, but {problem}")


def _check_same_structure(what: str, before: Any, after: Any) -> None:
    """Check that a step keeps a pytree's structure and shapes, and turns no boolean or integer into a wider kind."""
    shapes = [list(map(jnp.shape, jax.tree.leaves(tree))) for tree in (before, after)]
    structures: list[Any] = [jax.tree.structure(tree) for tree in (before, after)]
    if structures[0] != structures[1] or shapes[0] != shapes[1]:
        old, new = (jax.tree.map(jnp.shape, tree) for tree in (before, after))
        raise UserError(f"a step must keep the structure and shapes of {what}, but turns {old} into {new}")
    for (path, old), new in zip(jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True):
        if _dtype_rank(new) > _dtype_rank(old):
            dtype_change = f"starts as {old.dtype} and becomes {jnp.result_type(new)}"
            raise UserError(
                f"{what}{jax.tree_util.keystr(path)} {dtype_change}; start it in that type, as 0.0 for a float"
            )


def _dtype_rank(value: Any) -> int:
    """Return 0 for a boolean, 1 for an integer and 2 for a float. Each kind can hold those of a lower rank."""
    return sum(jnp.issubdtype(jnp.result_type(value), kind) for kind in (jnp.number, jnp.floating))


def _blank_data(dynamics: Mujoco) -> Any:
    import mujoco

    return mujoco.MjData(dynamics.model)


def _check_start(dynamics: Mujoco, start: Start) -> None:
    _check_arrays("reset", start.data, _DATA_FIELDS, _blank_data(dynamics))
    _check_arrays("reset", start.model, _MODEL_FIELDS, dynamics.model)


def _check_arrays(function: str, arrays: Mapping[str, jax.Array], allowed: tuple[str, ...], owner: Any) -> None:
    """Check that the task's `function` sets only `allowed` fields, in the shapes that they have in `owner`."""
    for name, values in arrays.items():
        if name not in allowed:
            raise UserError(
                f"the task's {function} sets an {unknown(f'field of {type(owner).__name__}', name, allowed)}"
            )
        if values.shape != (shape := getattr(owner, name).shape):
            raise UserError(f"the task's {function} gives {name} the shape {values.shape}; the model's is {shape}")
