"""Writes a success predicate for an atomic task (one subtask) without an LLM. SEES's built-in proposer uses it.

The predicate is a conjunction of thresholds on observation fields. They are chosen only from the words of the
instructions and from the demonstrations that the backbone was cloned from. A frame is one time step of those, and it is
`finished` if the task has been achieved by then.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from farl_jax.errors import UserError
from farl_jax.skills.demonstrations import Frames
from farl_jax.skills.words import words
from farl_jax.tasks.interface import Field

MAX_CONDITIONS = 3
_MIN_RULED_OUT = 0.005  # A condition must rule out at least this share of the unfinished frames, beyond earlier ones.
_OUTLIER_SHARE = 0.005  # A condition may reject this share of the finished frames.
# A condition's score is raised by this fraction for each of the instruction's words in the names of its fields.
_MENTION_BONUS = 0.25


class Quantity(NamedTuple):
    """An expression over the observation, with its value in every frame. A condition is one with boolean values.

    Attributes:
        source: The expression as Python source.
        values: Its values, of shape [frames, ...].
        mentions: The instruction's words that occur in the names of the fields that it reads.
    """

    source: str
    values: np.ndarray
    mentions: set[str]


def induced_predicate(
    instruction: str, instructions: Sequence[str], fields: Sequence[Field], frames: Frames, random_obs: np.ndarray
) -> str:
    """Return the source of a `success(obs)` program that recognises when `instruction` has been carried out.

    Its conditions are thresholds that the finished frames pass. They are chosen greedily, each to rule out the most of
    the unfinished frames that remain.

    Args:
        instruction: The atomic task's instruction.
        instructions: The instructions of all atomic tasks.
        fields: The observation's fields.
        frames: The demonstrations of this task.
        random_obs: Observations under random actions, of shape [frames, features]. They count as unfinished, which
            nearly all are. They show near misses that no demonstration has, such as letting go in the wrong place.
    """
    obs = np.concatenate([frames.obs, random_obs[np.isfinite(random_obs).all(axis=1)]])
    finished = np.arange(len(obs)) < len(frames.obs)
    finished[: len(frames.obs)] = frames.finished
    task_words, all_task_words = set(words(instruction)), {word for text in instructions for word in words(text)}
    # A field that is named for another task's object is irrelevant to this task.
    relevant = [field for field in fields if all_task_words.intersection(words(field.name)) <= task_words]
    conditions = [c for quantity in _quantities(relevant, task_words, obs) for c in _thresholds(quantity, finished)]
    remaining, chosen = ~finished, list[str]()
    while conditions and len(chosen) < MAX_CONDITIONS:
        best = max(conditions, key=lambda c: np.sum(remaining & ~c.values) * (1 + _MENTION_BONUS * len(c.mentions)))
        if np.sum(remaining & ~best.values) < _MIN_RULED_OUT * np.sum(~finished):
            break
        remaining, chosen = remaining & best.values, [*chosen, f"({best.source})"]
    if not chosen:
        raise UserError(f"no field tells the end of {instruction!r} from its start; name fields after their objects")
    return "import jax.numpy as jnp\n\n\ndef success(obs):\n    return (\n        {}\n    )\n".format(
        "\n        & ".join(chosen)
    )


def _quantities(fields: Sequence[Field], task_words: set[str], obs: np.ndarray) -> Iterator[Quantity]:
    """Yield the scalar quantities on which a threshold may be set.

    These are the scalar fields, and measures of the vector fields that the instruction mentions and of their pairwise
    differences: the length of a 2D vector, and the horizontal length and the height of a 3D one.
    """
    vectors = []
    for field in fields:
        quantity = Quantity(f"obs.{field.name}", field.read(obs), task_words.intersection(words(field.name)))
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
    """Yield an upper and a lower bound on `quantity`, each only if some unfinished frames lie beyond it.

    A bound lies halfway between the edge of the finished frames' values, outliers aside, and the value that cuts off
    the nearest tenth of the unfinished frames beyond that edge.
    """
    for sign, relation in ((1, "<"), (-1, ">")):
        values = sign * quantity.values.astype(float)
        edge = np.quantile(values[finished], 1 - _OUTLIER_SHARE)
        if len(beyond := values[~finished & (values > edge)]):
            limit = float(f"{(edge + np.quantile(beyond, 0.1)) / 2:.4g}")
            yield Quantity(f"{quantity.source} {relation} {sign * limit}", values < limit, quantity.mentions)
