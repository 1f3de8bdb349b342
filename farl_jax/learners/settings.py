"""What the learners' hyperparameter records share: value ranges, and the optimiser they configure."""

import dataclasses
from typing import Annotated, Any, Literal

import jax
import optax
from annotated_types import Ge, Gt, Le, Len

from farl_jax.errors import UserError

Fraction = Annotated[float, Ge(0), Le(1)]
Rate = Annotated[float, Gt(0), Le(1)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Count = Annotated[int, Ge(1), Le(2**16)]
StepCount = Annotated[int, Ge(0), Le(10**9)]
Hidden = Annotated[tuple[Annotated[int, Ge(1), Le(4096)], ...], Len(1, 8)]
Activation = Literal["tanh", "relu"]


def shape(default: Any) -> Any:
    """A setting that fixes array shapes: lanes that differ in it cannot share a compiled step."""
    return dataclasses.field(default=default, metadata={"static": True})


def tunable(learner: Any) -> list[str]:
    """The names of the settings that are data to the compiled step."""
    return [field.name for field in dataclasses.fields(learner) if not field.metadata.get("static")]


def settings_of(learner: Any) -> dict[str, Any]:
    return {name: getattr(learner, name) for name in tunable(learner)}


def check_delay(policy_delay: int, updates: int) -> None:
    if updates % policy_delay:
        raise UserError(f"policy_delay ({policy_delay}) must divide updates ({updates})")


def descend(optimiser: Any, params: Any, moments: Any, gradient: Any, rate: jax.Array) -> tuple[Any, Any]:
    """One step at a learning rate that is data."""
    direction, moments = optimiser.update(gradient, moments)
    return optax.tree.add_scale(params, -rate, direction), moments
