"""Names the values of an adapted environment's observation, by matching them with named quantities of its state.

Environments do not say what their observations hold, but most copy them from their state. A value takes a quantity's
name if, at every step of some random episodes, it equals that quantity or its sine, cosine or clipped value.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from farl_jax.tasks.interface import Field
from farl_jax.tasks.quantities import identifier, quantities

# Maps each quantity's name to its description and its sampled values, of shape [samples, ...].
SampledQuantities = Mapping[str, tuple[str, Any]]
# The transformations that may lead from a quantity's `values` to an `observed` value, in the order that is tried.
_FORMS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "": lambda values, observed: values,
    "sin": lambda values, observed: np.sin(values),
    "cos": lambda values, observed: np.cos(values),
    "clipped": lambda values, observed: np.clip(values, -np.abs(observed).max(), np.abs(observed).max()),
}
UNNAMED = "not named by the environment"  # The description of values that match nothing.
_MAX_QUANTITY_SIZE = 64  # Larger quantities are not matched, because they are images or a solver's workspace.


class Match(NamedTuple):
    """The source of one observation value.

    Attributes:
        name: The name of the quantity.
        form: The key in `_FORMS` of the transformation that is applied to it.
        entry: The index into the flattened quantity.
    """

    name: str
    form: str
    entry: int


def model_quantities(model: Any, arrays: Mapping[str, Any]) -> SampledQuantities:
    """Return a MuJoCo model's named quantities, from those `MjData` arrays that are given, of shape [samples, ...]."""
    return {q.name: (q.doc, np.asarray(arrays[q.array])[:, q.place]) for q in quantities(model) if q.array in arrays}


def tree_quantities(tree: Any) -> SampledQuantities:
    """Return each leaf of a pytree of sampled states as a quantity that is named by its path, except random keys."""
    leaves = {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}
    numeric = {
        path: leaf for path, leaf in leaves.items() if not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    }
    return {(name := identifier(path, ())): (f"the state's {name}", leaf) for path, leaf in numeric.items()}


def named_fields(obs: np.ndarray, named: SampledQuantities) -> tuple[Field, ...]:
    """Return fields that cover the whole observation, from sampled observations of shape [samples, size].

    Adjacent values that match consecutive entries of one quantity form one field. Adjacent values that match nothing
    form a field `values_START`, where START is the first one's index.
    """
    flat = {name: np.asarray(values, float).reshape(len(obs), -1) for name, (_, values) in named.items()}
    flat = {name: values for name, values in flat.items() if values.shape[1] <= _MAX_QUANTITY_SIZE}
    matches = [_match(observed, flat) for observed in np.asarray(obs, float).T]

    def field_key(i: int) -> Any:
        return (match := matches[i]) and (match.name, match.form, match.entry - i)

    fields: dict[str, Field] = {}
    for _, group in itertools.groupby(range(len(matches)), field_key):
        index = list(group)
        name, doc = f"values_{index[0]}", UNNAMED
        if match := matches[index[0]]:
            name, doc = _name_and_doc(match, len(index), flat[match.name].shape[1], named[match.name][0])
        name = identifier(name, fields)
        fields[name] = Field(name, index if len(index) > 1 else index[0], doc)
    return tuple(fields.values())


def _match(observed: np.ndarray, flat: Mapping[str, np.ndarray]) -> Match | None:
    """Return the first quantity and transformation that reproduce one observation value in every sample, if any.

    A constant value could equal anything, so it is never matched. For the same reason, clipping is not tried for a
    value that is at its extremes in half of the samples or more.
    """
    for form, (name, values) in itertools.product(_FORMS, flat.items()) if np.ptp(observed) > 0 else ():
        if form != "clipped" or np.mean(np.abs(observed) < np.abs(observed).max()) > 0.5:
            errors = np.abs(_FORMS[form](values, observed) - observed[:, None]).max(axis=0)
            if errors.size and errors.min() <= min(1e-5 * (1 + np.abs(observed).max()), 1e-3 * np.ptp(observed)):
                return Match(name, form, int(errors.argmin()))
    return None


def _name_and_doc(match: Match, count: int, size: int, doc: str) -> tuple[str, str]:
    """Return the name and description of a field that covers `count` of the `size` entries of a matched quantity."""
    name, first = match.name, match.entry
    if count < size:
        part = "xyz"[first : first + count] if size == 3 else str(first)
        entries = f"entries {first} to {first + count - 1}" if count > 1 else f"entry {first}"
        name, doc = f"{name}_{part}", f"{doc}: {', '.join(part) if size == 3 else entries}"
    if match.form in ("sin", "cos"):
        return f"{match.form}_{name}", f"{match.form} of: {doc}"
    return name, f"{doc}, clipped" if match.form else doc
