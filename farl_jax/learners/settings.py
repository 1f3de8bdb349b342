"""Types and checks for the learners' hyperparameters, and the gradient step that all built-in learners take."""

import dataclasses
from typing import Annotated, Any, Literal

import flax.struct
import jax
import optax
from annotated_types import Ge, Gt, Le, Len

from farl_jax.errors import UserError

# `make_learner` validates each hyperparameter against the bounds in its annotation.
Fraction = Annotated[float, Ge(0), Le(1)]
Rate = Annotated[float, Gt(0), Le(1)]
Positive = Annotated[float, Gt(0)]
NonNegative = Annotated[float, Ge(0)]
Count = Annotated[int, Ge(1), Le(2**16)]
StepCount = Annotated[int, Ge(0), Le(10**9)]
Hidden = Annotated[tuple[Annotated[int, Ge(1), Le(4096)], ...], Len(1, 8)]
Activation = Literal["tanh", "relu"]


def static_field(default: Any) -> Any:
    """Declare a hyperparameter that is not traced, such as one that fixes array shapes.

    Lanes that differ in such a hyperparameter are compiled separately.

    Args:
        default: The hyperparameter's default value.

    Returns:
        A dataclass field, to assign in the body of a `Learner` subclass.
    """
    return flax.struct.field(pytree_node=False, default=default)


def tunable_names(learner: Any) -> list[str]:
    """Return the names of the hyperparameters that are traced, and so can differ among lanes at no cost."""
    return [field.name for field in dataclasses.fields(learner) if field.metadata.get("pytree_node", True)]


def tunable_settings(learner: Any) -> dict[str, Any]:
    """Return the values of the traced hyperparameters, by name."""
    return {name: getattr(learner, name) for name in tunable_names(learner)}


def check_delay(policy_delay: int, updates: int) -> None:
    """Raise a `UserError` unless `policy_delay` divides `updates`."""
    if updates % policy_delay:
        raise UserError(f"policy_delay ({policy_delay}) must divide updates ({updates})")


def apply_gradients(optimiser: Any, params: Any, opt_state: Any, gradient: Any, rate: jax.Array) -> tuple[Any, Any]:
    """Take one optimiser step, and return the new parameters and optimiser state.

    The optimiser only gives the direction. The learning rate `rate` is applied here, so that it can be traced.
    """
    direction, opt_state = optimiser.update(gradient, opt_state)
    return optax.tree.add_scale(params, -rate, direction), opt_state
