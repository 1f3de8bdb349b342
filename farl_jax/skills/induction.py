"""The built-in writer of success predicates. It reads an instruction's words and its demonstrations, and no more."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from farl_jax.errors import UserError
from farl_jax.skills.demonstrations import Frames
from farl_jax.skills.words import words
from farl_jax.tasks.interface import Field

MOST_CONDITIONS = 3
_LEAST_USE = 0.005  # the share of unfinished frames that a condition must newly rule out
_OUTLIERS = 0.005  # the share of finished frames that it may miss
_MENTION = 0.25  # what each of the instruction's words in its fields' names adds to a condition's worth


class Quantity(NamedTuple):
    source: str
    values: np.ndarray
    mentions: set[str]


def induced_predicate(
    instruction: str, instructions: Sequence[str], fields: Sequence[Field], frames: Frames, wandering: np.ndarray
) -> str:
    """Thresholds that finished frames pass, each chosen to rule out the most of the other frames that remain.

    Frames under random actions count as unfinished, which nearly all are. They show the near misses that no
    demonstration has, such as letting go in the wrong place.
    """
    obs = np.concatenate([frames.obs, wandering[np.isfinite(wandering).all(axis=1)]])
    finished = np.arange(len(obs)) < len(frames.obs)
    finished[: len(frames.obs)] = frames.finished
    own, known = set(words(instruction)), {word for text in instructions for word in words(text)}
    # A field that is named for another task's object has no bearing on this one.
    bearing = [field for field in fields if known.intersection(words(field.name)) <= own]
    conditions = [c for quantity in _quantities(bearing, own, obs) for c in _thresholds(quantity, finished)]
    remaining, chosen = ~finished, list[str]()
    while conditions and len(chosen) < MOST_CONDITIONS:
        best = max(conditions, key=lambda c: np.sum(remaining & ~c.values) * (1 + _MENTION * len(c.mentions)))
        if np.sum(remaining & ~best.values) < _LEAST_USE * np.sum(~finished):
            break
        remaining, chosen = remaining & best.values, [*chosen, f"({best.source})"]
    if not chosen:
        raise UserError(f"no field tells the end of {instruction!r} from its start; name fields after their objects")
    return "import jax.numpy as jnp\n\n\ndef success(obs):\n    return (\n        {}\n    )\n".format(
        "\n        & ".join(chosen)
    )


def _quantities(fields: Sequence[Field], own: set[str], obs: np.ndarray) -> Iterator[Quantity]:
    """Scalars; and of each vector or difference of two, its length, and in space its length in plan and its height."""
    vectors = []
    for field in fields:
        quantity = Quantity(f"obs.{field.name}", field.read(obs), own.intersection(words(field.name)))
        if field.shape == ():
            yield quantity
        elif field.shape in ((2,), (3,)) and quantity.mentions:
            vectors.append(quantity)
    pairs = [(a, b) for a, b in itertools.combinations(vectors, 2) if a.values.shape == b.values.shape]
    differences = [
        Quantity(f"({a.source} - {b.source})", a.values - b.values, a.mentions | b.mentions) for a, b in pairs
    ]
    for source, values, mentions in [*differences, *vectors]:
        if values.shape[1] == 3:
            yield Quantity(f"jnp.linalg.norm({source}[:2])", np.linalg.norm(values[:, :2], axis=1), mentions)
            yield Quantity(f"{source}[2]", values[:, 2], mentions)
        else:
            yield Quantity(f"jnp.linalg.norm({source})", np.linalg.norm(values, axis=1), mentions)


def _thresholds(quantity: Quantity, finished: np.ndarray) -> Iterator[Quantity]:
    """Half way from the finished frames' edge to the nearest tenth of the frames beyond it."""
    for sign, relation in ((1, "<"), (-1, ">")):
        values = sign * quantity.values.astype(float)
        edge = np.quantile(values[finished], 1 - _OUTLIERS)
        if len(beyond := values[~finished & (values > edge)]):
            limit = float(f"{(edge + np.quantile(beyond, 0.1)) / 2:.4g}")
            yield Quantity(f"{quantity.source} {relation} {sign * limit}", values < limit, quantity.mentions)
