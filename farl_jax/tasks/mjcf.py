"""Defines `mujoco_task`, which builds a whole task from an MJCF model, a goal and an evaluator."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.actuators import control_names
from farl_jax.tasks.dynamics import Mujoco, Sim
from farl_jax.tasks.evaluator import Evaluator, Rule, evaluator_step, with_evaluator
from farl_jax.tasks.interface import Box, Field
from farl_jax.tasks.models import Control, controlled_model
from farl_jax.tasks.quantities import Quantity, quantities
from farl_jax.tasks.randomisation import Ranges, random_reset
from farl_jax.tasks.task import Feedback, Task


def mujoco_task(
    model: str | os.PathLike[str],
    *,
    goal: str,
    evaluator: Evaluator,
    seconds: float,
    control_hz: float = 25.0,
    control: Control = "model",
    strength: float = 10.0,
    keyframe: str | None = None,
    randomise: Ranges | None = None,
    observed: Sequence[str] | None = None,
    reward_only: Sequence[str] = (),
    native_reward: Rule | None = None,
    mjx_options: Mapping[str, Any] | None = None,
) -> Task:
    """Build a task from a MuJoCo model. Its joints, sites, sensors and bodies become named observation fields.

    Actions are in [-1, 1], and are mapped onto each actuator's range. docs/own-task.md has an example, and lists the
    names of the fields.

    Args:
        model: The path of an MJCF file, or MJCF text.
        goal: What the policy should achieve, in words.
        evaluator: The measure by which episodes are scored.
        seconds: The length of an episode, in simulated seconds.
        control_hz: The number of actions per second. The model's timestep shrinks, if necessary, to divide a step.
        control: `model` uses the model's actuators, each of which needs a `ctrlrange`. `position` or `torque` replaces
            those on hinges and slides with servos or motors, or adds one to every hinge and slide if none has one. All
            other actuators are kept, and their actions come last.
        strength: The largest torque or force of the new actuators, in N·m or N.
        keyframe: The name of the keyframe from which episodes start. By default they start from the model's own pose.
        randomise: Ranges `(low, high)` from which values are drawn uniformly for each episode, in SI units and radians.
            A key is `JOINT.qpos`, `JOINT.qvel`, `JOINT.damping`, `SITE.pos`, `BODY.pos`, `BODY.mass` or
            `GEOM.friction`.
        observed: The names of the fields that a policy observes, in order. The default is all joints, named sites and
            sensors.
        reward_only: The names of fields that rewards and the evaluator can read, and a policy cannot.
        native_reward: A function of `step` that gives the task's own reward. The default is the evaluator's score.
        mjx_options: Values that replace those of `model.opt` on MJX and Warp, such as `{"iterations": 4}`.

    Returns:
        The task, which a task file's `task(access)` can return.
    """
    compiled, controls = controlled_model(model, control, strength)
    if not (1 <= control_hz <= 10_000 and 0 < seconds < math.inf):
        raise UserError(f"seconds must be positive and control_hz from 1 to 10,000, not {seconds} and {control_hz}")
    # The timestep only ever shrinks, to fit a whole number of times into a step.
    substeps = math.ceil(1 / (control_hz * compiled.opt.timestep) - 1e-9)
    compiled.opt.timestep = 1 / (control_hz * substeps)
    initial = _initial_data(compiled, keyframe)
    chosen = _choose_quantities(quantities(compiled), observed, reward_only)
    sensors = any(quantity.array == "sensordata" for quantity in chosen)
    reset = random_reset(compiled, initial, randomise or {})

    def observe(sim: Sim) -> jax.Array:
        return jnp.concatenate([jnp.ravel(getattr(sim, quantity.array)[quantity.place]) for quantity in chosen])

    def to_controls(sim: Sim, action: jax.Array) -> dict[str, jax.Array]:
        return {"ctrl": action[np.argsort(controls)]}

    def feedback(before: Sim, action: jax.Array, after: Sim) -> Feedback:
        blank = Feedback(jnp.float32(0), jnp.bool_(False), 0.0)
        step = evaluator_step(task, before, action, after, blank)
        return blank._replace(native_reward=(native_reward or evaluator.score)(step))

    names, is_reordered = control_names(compiled), (controls != np.arange(compiled.nu)).any()
    task = Task(
        goal=f"{goal} A step lasts {1 / control_hz:.3g} s.",
        outcome="",
        horizon=max(1, round(seconds * control_hz)),
        fields=_fields(chosen, initial, reward_only),
        actions=Box(tuple(names[i] for i in controls)),
        dynamics=Mujoco(
            compiled,
            substeps,
            reset,
            mjx_options or {},
            initial=initial,
            scaled=True,
            control=to_controls if is_reordered else None,
            current=True,
            sensors=sensors,
        ),
        observe=observe,
        feedback=feedback,
    )
    outcome_is_return = native_reward is None and evaluator.total in ("sum", "mean")
    return dataclasses.replace(with_evaluator(task, evaluator), scored_by_reward=outcome_is_return)


def _initial_data(model: Any, keyframe: str | None) -> Any:
    """Return the `MjData` from which episodes start: the named keyframe, or else the model's defaults."""
    data, names = mujoco.MjData(model), [model.key(i).name for i in range(model.nkey)]
    if keyframe is not None:
        if keyframe not in names:
            raise UserError(unknown("keyframe", keyframe, names))
        mujoco.mj_resetDataKeyframe(model, data, names.index(keyframe))
    return data


def _choose_quantities(
    available: list[Quantity], observed: Sequence[str] | None, reward_only: Sequence[str]
) -> list[Quantity]:
    """Return the quantities that make up the observation, in order and with the reward-only ones last.

    By default a policy observes everything except the bodies' poses, which follow from the joint positions.
    """
    by_name = {quantity.name: quantity for quantity in available}
    if isinstance(observed, str) or isinstance(reward_only, str):
        raise UserError("`observed` and `reward_only` are lists of names, not single strings")
    if observed is None:
        observed = [quantity.name for quantity in available if quantity.array not in ("xpos", "xquat")]
    names = dict.fromkeys([*(name for name in observed if name not in reward_only), *reward_only])
    for name in names:
        if name not in by_name:
            raise UserError(unknown("field", name, by_name))
    return [by_name[name] for name in names]


def _fields(chosen: list[Quantity], data: Any, reward_only: Sequence[str]) -> tuple[Field, ...]:
    """Return a field for each quantity, at its position in the concatenated observation."""
    fields, start = [], 0
    for name, doc, array, place in chosen:
        value = getattr(data, array)[place]
        index = start + np.arange(np.size(value)).reshape(np.shape(value))
        fields.append(Field(name, index, doc, reward_only=name in reward_only))
        start += index.size
    return tuple(fields)
