"""Turns an environment's own observation, such as a dict of arrays, into a task's raw vector.

It needs NumPy alone, because the processes that step environments use it, and they do not import JAX.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from farl_jax.errors import UserError


class Part(NamedTuple):
    """A stretch of the raw vector, which is made from one array or number in an observation.

    Attributes:
        path: The keys and indices that lead from the observation to the array. It is empty if that is the observation.
        size: The number of values in the array.
        one_hot: If given, the lowest value and the number of values of each entry of the array. The stretch then holds
            the entries' one-hot codes instead of their values.
    """

    path: tuple[str | int, ...]
    size: int
    one_hot: tuple[tuple[int, int], ...] = ()

    @property
    def width(self) -> int:
        """The length of the stretch."""
        return sum(count for _, count in self.one_hot) or self.size

    @property
    def label(self) -> str:
        """The array as Python would index it, such as `observation['arm'][0]`."""
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    def read(self, observation: Any) -> np.ndarray:
        """Return the stretch's values, of shape [width], or raise a `UserError` if the observation does not fit."""
        try:
            found = functools.reduce(operator.getitem, self.path, observation)
        except (LookupError, TypeError) as error:
            raise UserError(f"there is no {self.label}, which the observation space declares") from error
        values = as_numbers(found, self.size, self.label)
        if not self.one_hot:
            return values
        return np.concatenate(
            [value == low + np.arange(n) for value, (low, n) in zip(values, self.one_hot, strict=True)]
        )


def flatten(parts: Sequence[Part], observation: Any) -> np.ndarray:
    """Return the raw vector of an environment's own observation, as float32."""
    return np.concatenate([part.read(observation) for part in parts], dtype=np.float32)


def as_raw_vector(parts: Sequence[Part], observation: Any) -> Any:
    """Flatten an observation, unless it is a raw vector already or there are no `parts` to flatten it by."""
    is_vector = isinstance(observation, list | tuple) and all(np.isscalar(value) for value in observation)
    is_vector = is_vector or getattr(observation, "ndim", None) == 1
    if not parts or (is_vector and len(observation) == sum(part.width for part in parts)):
        return observation
    return flatten(parts, observation)


def as_numbers(value: Any, size: int, what: str) -> np.ndarray:
    """Return a number or an array of any shape as a vector of `size` floats. `what` names it in a `UserError`."""
    try:
        values = None if value is None else np.asarray(value, float).ravel()
    except (TypeError, ValueError):
        values = None
    if values is None or len(values) != size:
        found = f"is {value!r:.60}" if values is None else f"has shape {np.shape(value)}"
        raise UserError(f"the {what} must hold {size} number{'s' * (size != 1)}, but {found}")
    return values


def as_number(value: Any, what: str) -> float:
    """Return a number, a flag or an array with one entry as a float. `what` names it in a `UserError`."""
    return float(value if isinstance(value, float | int) else as_numbers(value, 1, what)[0])
