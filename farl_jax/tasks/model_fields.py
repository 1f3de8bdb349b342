"""Chooses the fields of a `mujoco_task`, and lays them out in its observation."""

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.conditions import Command
from farl_jax.tasks.dynamics import Sim
from farl_jax.tasks.interface import Field
from farl_jax.tasks.quantities import Quantity, quantities
from farl_jax.tasks.readings import Reading


def state_readings(commands: Mapping[str, Command]) -> dict[str, Reading]:
    """Return the readings of the commands, and of the actuators' targets."""

    def reading(name: str, command: Command) -> Reading:
        if not isinstance(command, Command):
            raise UserError(f"commands[{name!r}] must be a farl_jax.tasks.Command, not {type(command).__name__}")
        doc = command.meaning + (f"; it changes every {command.seconds:g} s" if command.seconds else "")
        return Reading(name, doc, lambda sim: sim.extra["commands"][name], command.kind)

    targets = Reading("targets", "the last control sent to each actuator", lambda sim: sim.extra["targets"], "level")
    return {"targets": targets} | {name: reading(name, command) for name, command in commands.items()}


def choose_readings(
    model: Any,
    computed: Mapping[str, Callable[[], Reading]],
    commands: Mapping[str, Command],
    observed: Sequence[str] | None,
    reward_only: Sequence[str],
) -> tuple[list[Reading], bool]:
    """Return the readings that make up the observation, and whether one of them is a sensor of the model's own.

    The reward-only ones come last. By default a policy observes the commands, and all of the model's own quantities
    except the bodies' poses, which follow from the joint positions.
    """
    if isinstance(observed, str) or isinstance(reward_only, str):
        raise UserError("`observed` and `reward_only` are lists of names, not single strings")
    own, kept = {quantity.name: quantity for quantity in quantities(model)}, state_readings(commands)
    for name in commands.keys() & {*own, *computed, "targets"}:
        raise UserError(f"the command {name!r} needs another name, since the model has a field of that name")
    if observed is None:
        observed = [*(name for name, quantity in own.items() if quantity.array not in ("xpos", "xquat")), *commands]
    names = dict.fromkeys([*(name for name in observed if name not in reward_only), *reward_only])
    for name in [*names, *commands]:
        if name not in {*own, *computed, *kept}:
            raise UserError(unknown("field", name, [*own, *kept, *computed]))
        if name not in names:
            raise UserError(f"no one is told the command {name!r}; add it to `observed`")
    readings = [_reading(own[name]) if name in own else kept.get(name) or computed[name]() for name in names]
    return readings, any(own[name].array == "sensordata" for name in names if name in own)


def _reading(quantity: Quantity) -> Reading:
    return Reading(quantity.name, quantity.doc, lambda sim: getattr(sim, quantity.array)[quantity.place])


def shape_of(reading: Reading, sim: Sim) -> tuple[int, ...]:
    """Return the shape of a reading's value, given a state with the model's shapes."""
    return tuple(jax.eval_shape(reading.touching or reading.read, sim).shape)


def lay_out(
    readings: list[Reading], sim: Sim, reward_only: Sequence[str], noise: Mapping[str, float]
) -> tuple[Field, ...]:
    """Return a field for each reading, at its position in the concatenated observation."""
    fields, start = [], 0
    for reading in readings:
        name, shape = reading.name, shape_of(reading, sim)
        index = start + np.arange(math.prod(shape)).reshape(shape)
        doc = reading.doc + (f"; with noise of SD {noise[name]}" if name in noise else "")
        fields.append(Field(name, index, doc, reward_only=name in reward_only, kind=reading.kind))
        start += index.size
    return tuple(fields)


def noise_levels(fields: Sequence[Field], noise: Mapping[str, float]) -> np.ndarray | None:
    """Return the standard deviation of the noise on each value of the observation, or None without any."""
    for name, level in noise.items():
        if name not in (observed := [field.name for field in fields if not field.reward_only]):
            raise UserError(f"`noise` names an {unknown('observed field', name, observed)}")
        if not (isinstance(level, numbers.Real) and 0 <= float(level) < math.inf):
            raise UserError(f"noise[{name!r}] must be a standard deviation, not {level!r}")
    levels = [np.full(np.size(field.index), noise.get(field.name, 0), np.float32) for field in fields]
    return np.concatenate(levels) if noise else None
