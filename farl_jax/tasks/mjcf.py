"""A task from an MJCF model, a goal and an evaluator."""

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
from farl_jax.tasks.dynamics import Mujoco, Sim
from farl_jax.tasks.evaluator import Evaluator, Rule, judged, with_evaluator
from farl_jax.tasks.interface import Box, Field
from farl_jax.tasks.models import Control, controlled_model
from farl_jax.tasks.quantities import Quantity, quantities
from farl_jax.tasks.randomisation import Ranges, randomised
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
    """Episodes of `seconds` on `model`, which is an MJCF file or its text. docs/own-task.md explains each argument."""
    compiled = controlled_model(model, control, strength)
    if not (1 <= control_hz <= 10_000 and 0 < seconds < math.inf):
        raise UserError(f"seconds must be positive and control_hz from 1 to 10,000, not {seconds} and {control_hz}")
    # The timestep only ever shrinks, to fit a whole number of times into a step.
    substeps = math.ceil(1 / (control_hz * compiled.opt.timestep) - 1e-9)
    compiled.opt.timestep = 1 / (control_hz * substeps)
    initial = _initial(compiled, keyframe)
    chosen = _chosen(quantities(compiled), observed, reward_only)
    sensors = any(quantity.array == "sensordata" for quantity in chosen)
    reset = randomised(compiled, initial, randomise or {})

    def observe(sim: Sim) -> jax.Array:
        return jnp.concatenate([jnp.ravel(getattr(sim, quantity.array)[quantity.place]) for quantity in chosen])

    def feedback(before: Sim, action: jax.Array, after: Sim) -> Feedback:
        blank = Feedback(jnp.float32(0), jnp.bool_(False), 0.0)
        step = judged(task, before, action, after, blank)
        return blank._replace(native_reward=(native_reward or evaluator.score)(step))

    task = Task(
        goal=f"{goal} A step lasts {1 / control_hz:.3g} s.",
        outcome="",
        horizon=max(1, round(seconds * control_hz)),
        fields=_fields(chosen, initial, reward_only),
        actions=Box(tuple(compiled.actuator(i).name or f"actuator_{i}" for i in range(compiled.nu))),
        dynamics=Mujoco(
            compiled, substeps, reset, mjx_options or {}, initial=initial, scaled=True, current=True, sensors=sensors
        ),
        observe=observe,
        feedback=feedback,
    )
    restated = native_reward is None and evaluator.total in ("sum", "mean")
    return dataclasses.replace(with_evaluator(task, evaluator), scored_by_reward=restated)


def _initial(model: Any, keyframe: str | None) -> Any:
    data, names = mujoco.MjData(model), [model.key(i).name for i in range(model.nkey)]
    if keyframe is not None:
        if keyframe not in names:
            raise UserError(unknown("keyframe", keyframe, names))
        mujoco.mj_resetDataKeyframe(model, data, names.index(keyframe))
    return data


def _chosen(offered: list[Quantity], observed: Sequence[str] | None, reward_only: Sequence[str]) -> list[Quantity]:
    """By default a policy observes everything but the bodies' poses, which follow from the joints'."""
    by_name = {quantity.name: quantity for quantity in offered}
    if isinstance(observed, str) or isinstance(reward_only, str):
        raise UserError("`observed` and `reward_only` are lists of names, not single strings")
    if observed is None:
        observed = [quantity.name for quantity in offered if quantity.array not in ("xpos", "xquat")]
    names = dict.fromkeys([*(name for name in observed if name not in reward_only), *reward_only])
    for name in names:
        if name not in by_name:
            raise UserError(unknown("field", name, by_name))
    return [by_name[name] for name in names]


def _fields(chosen: list[Quantity], data: Any, reward_only: Sequence[str]) -> tuple[Field, ...]:
    fields, start = [], 0
    for name, doc, array, place in chosen:
        value = getattr(data, array)[place]
        index = start + np.arange(np.size(value)).reshape(np.shape(value))
        fields.append(Field(name, index, doc, reward_only=name in reward_only))
        start += index.size
    return tuple(fields)
