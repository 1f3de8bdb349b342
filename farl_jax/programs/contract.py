"""Defines what a program receives and what it may return, with the limits on both.

The `as_*` functions build a program's input and validate its results while it is traced.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp

from farl_jax.errors import UserError, unknown
from farl_jax.tasks.episodes import Transition
from farl_jax.tasks.interface import Actions, Discrete, Interface
from farl_jax.tasks.observation import CheckedDict, Observation

MAX_OBSERVATION = 512  # The most features that `observe` may return.
MAX_TERMS = 32
CHECK_EPISODES = 16  # The number of random-action episodes on which a program must stay finite.
MAX_MEMORY = 1024  # The most values in a program's episode memory.
# Every program may read the public attributes of a `Step`. The privileged ones need `access=available`.
PUBLIC = ("obs", "action", "next_obs", "t", "memory", "progress")
PRIVILEGED = ("native_reward", "terminated", "info")


class ProgramError(UserError):
    """The error that is raised when a program is refused. Its message gives the cause, and the line if that is known.

    Args:
        cause: What is wrong with the program.
        line: The line of the program's source at which the fault lies, or None.
    """

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {cause}" if line else cause)


class ProgressNeeded(Exception):
    """Raised when a program reads `step.progress` of a step that was built without it, so that it is traced again."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Step:
    """One transition, as a program's `reward` and `remember` functions receive it.

    It also has `progress`, the share of the training that is done, from 0 to 1. With `access=available`, it has the
    attributes `native_reward`, `terminated` and `info`.

    Attributes:
        obs: The raw observation before the action.
        action: An int32 scalar for discrete actions, or a vector within the task's bounds for continuous ones.
        next_obs: The raw observation after the action. At the end of an episode, it is the true last observation.
        t: The step's index within its episode, as an int32 that starts at 0.
        memory: The program's episode memory, with the keys of its `MEMORY`.
    """

    obs: Observation
    action: jax.Array
    next_obs: Observation
    t: jax.Array
    memory: dict[str, Any]
    _privileged: dict[str, Any] = field(repr=False)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._privileged:
            return self._privileged[name]
        if name == "progress":
            raise ProgressNeeded
        if name in PRIVILEGED:
            raise AttributeError(f"step.{name} is withheld; a program may read it only with access=available")
        raise AttributeError(unknown("attribute of step", name, dict.fromkeys([*PUBLIC, *self._privileged])))


def as_step(interface: Interface, transition: Transition, memory: Mapping[str, Any], progress: Any = None) -> Step:
    """Return the `Step` that a program sees, which holds only what the access setting permits."""
    transition = transition._replace(info=CheckedDict(transition.info))
    permitted = PRIVILEGED if interface.access == "available" else ()
    return Step(
        Observation(transition.obs, interface.fields),
        transition.action,
        Observation(transition.next_obs, interface.fields),
        transition.t,
        CheckedDict(memory),
        {name: getattr(transition, name) for name in permitted} | ({} if progress is None else {"progress": progress}),
    )


def as_array(value: Any, what: str) -> jax.Array:
    """Convert a value from a program to a real array, or raise a `ProgramError` that calls it `what`."""
    if isinstance(value, Observation):
        raise ProgramError(f"{what} is an observation, not an array; use its .vector")
    try:
        array = jnp.asarray(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise ProgramError(f"{what} must be a number or an array, but is {type(value).__name__}") from error
    if jnp.iscomplexobj(array) or jnp.issubdtype(array.dtype, jax.dtypes.extended):
        raise ProgramError(f"{what} must be real, but has dtype {array.dtype}")
    return array


def as_features(result: Any, name: str = "observe") -> jax.Array:
    """Check the result of `observe` or of the hook `name`, and return it as a float32 vector."""
    features = as_array(result, f"the result of {name}")
    if features.ndim != 1:
        raise ProgramError(f"{name} must return a 1-D array, but its shape is {features.shape}; use .ravel()")
    if not 0 < features.size <= MAX_OBSERVATION:
        raise ProgramError(f"{name} returns {features.size} values; its length must be 1 to {MAX_OBSERVATION}")
    return features.astype(jnp.float32)


def as_action(result: Any, actions: Actions) -> jax.Array:
    """Check the result of `transform_action`, and return the policy's output that the task would take as that."""
    action, zero = as_array(result, "the result of transform_action"), actions.zero()
    if action.shape != zero.shape:
        raise ProgramError(f"transform_action must return an action of shape {zero.shape}, not {action.shape}")
    if not isinstance(actions, Discrete):
        return actions.to_policy(action.astype(jnp.float32))
    if not jnp.issubdtype(action.dtype, jnp.integer):
        raise ProgramError(f"transform_action must return the index of an action, not a {action.dtype}")
    return jnp.clip(action.astype(jnp.int32), 0, actions.size - 1)


def as_flag(result: Any, name: str = "success") -> jax.Array:
    """Check that the result of the function `name` is one boolean, and return it as a float32 vector of length 1."""
    flag = as_array(result, f"the result of {name}")
    if flag.size != 1 or flag.dtype != bool:
        actual = f"{flag.dtype} of shape {flag.shape}"
        raise ProgramError(f"{name} must return one boolean, not {actual}; compare it, or use jnp.all")
    return flag.reshape(1).astype(jnp.float32)


def is_summed(term: str) -> bool:
    """Tell whether a term counts towards the reward. A term whose name starts with `_` is only logged."""
    return not term.startswith("_")


def as_terms(result: Any) -> dict[str, jax.Array]:
    """Check the result of `reward`, and return it as named float32 scalars.

    The result may be a dict of terms, one scalar, or a pair `(total, terms)`. In the last two forms the only summed
    term is `total`, and the pair's other terms get a leading `_`, so that they are only logged.
    """
    if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping):
        logged = {f"_{name}" if is_summed(str(name)) else name: value for name, value in result[1].items()}
        result = {"total": result[0], **logged}
    elif result is None or isinstance(result, tuple | list):
        kind = "nothing" if result is None else f"a {type(result).__name__}"
        raise ProgramError(f"reward returns {kind}; return a dict of scalar terms, a scalar or (total, terms)")
    elif not isinstance(result, Mapping):
        result = {"total": result}
    terms = {}
    for name, value in result.items():
        if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= 80):
            raise ProgramError(f"a term's name must be a printable string of 1 to 80 characters, not {name!r:.90}")
        array = as_array(value, f"the term {name!r}")
        if array.size != 1:
            raise ProgramError(f"the term {name!r} must be a scalar, but has shape {array.shape}; sum or average it")
        terms[name] = array.reshape(()).astype(jnp.float32)
    if not any(map(is_summed, terms)):
        raise ProgramError("reward has no summed term; names with a leading _ are only logged")
    if len(terms) > MAX_TERMS:
        raise ProgramError(f"reward has {len(terms)} terms; the limit is {MAX_TERMS}")
    return terms
