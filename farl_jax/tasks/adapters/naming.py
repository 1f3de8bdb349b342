"""Names for an observation's values, found by matching them with the named quantities of the state.

No environment says what its observation holds, but most copy it from their state. A value that equals a
quantity, or its sine, cosine or clipped value, at every step of some random episodes takes its name.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from farl_jax.tasks.interface import Field
from farl_jax.tasks.quantities import identifier, quantities

Named = Mapping[str, tuple[str, Any]]  # a name's meaning, and its values with a row a sample
_FORMS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "": lambda values, seen: values,
    "sin": lambda values, seen: np.sin(values),
    "cos": lambda values, seen: np.cos(values),
    "clipped": lambda values, seen: np.clip(values, -np.abs(seen).max(), np.abs(seen).max()),
}
_MOST_VALUES = 64  # larger arrays are images or a solver's workspace


class Match(NamedTuple):
    name: str
    form: str
    entry: int


def of_model(model: Any, arrays: Mapping[str, Any]) -> Named:
    """The model's quantities, from those of `MjData`'s arrays that are given, with a row a sample."""
    return {q.name: (q.doc, np.asarray(arrays[q.array])[:, q.place]) for q in quantities(model) if q.array in arrays}


def of_tree(tree: Any) -> Named:
    """Each numeric leaf, under its path."""
    leaves = {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}
    numeric = {
        path: leaf for path, leaf in leaves.items() if not jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    }
    return {(name := identifier(path, ())): (f"the state's {name}", leaf) for path, leaf in numeric.items()}


def named_fields(obs: np.ndarray, named: Named) -> tuple[Field, ...]:
    """Fields that cover the observation, given with a row a sample. Runs that match nothing are `values_START`."""
    flat = {name: np.asarray(values, float).reshape(len(obs), -1) for name, (_, values) in named.items()}
    flat = {name: values for name, values in flat.items() if values.shape[1] <= _MOST_VALUES}
    matches = [_match(seen, flat) for seen in np.asarray(obs, float).T]

    def run(i: int) -> Any:
        return (match := matches[i]) and (match.name, match.form, match.entry - i)

    fields: dict[str, Field] = {}
    for _, group in itertools.groupby(range(len(matches)), run):
        index = list(group)
        name, doc = f"values_{index[0]}", "not named by the environment"
        if match := matches[index[0]]:
            name, doc = _described(match, len(index), flat[match.name].shape[1], named[match.name][0])
        name = identifier(name, fields)
        fields[name] = Field(name, index if len(index) > 1 else index[0], doc)
    return tuple(fields.values())


def _match(seen: np.ndarray, flat: Mapping[str, np.ndarray]) -> Match | None:
    """A value that never varies, or is at its extremes most of the time, could be anything."""
    for form, (name, values) in itertools.product(_FORMS, flat.items()) if np.ptp(seen) > 0 else ():
        if form != "clipped" or np.mean(np.abs(seen) < np.abs(seen).max()) > 0.5:
            errors = np.abs(_FORMS[form](values, seen) - seen[:, None]).max(axis=0)
            if errors.size and errors.min() <= min(1e-5 * (1 + np.abs(seen).max()), 1e-3 * np.ptp(seen)):
                return Match(name, form, int(errors.argmin()))
    return None


def _described(match: Match, count: int, size: int, doc: str) -> tuple[str, str]:
    name, first = match.name, match.entry
    if count < size:
        part = "xyz"[first : first + count] if size == 3 else str(first)
        entries = f"entries {first} to {first + count - 1}" if count > 1 else f"entry {first}"
        name, doc = f"{name}_{part}", f"{doc}: {', '.join(part) if size == 3 else entries}"
    if match.form in ("sin", "cos"):
        return f"{match.form}_{name}", f"{match.form} of: {doc}"
    return name, f"{doc}, clipped" if match.form else doc
