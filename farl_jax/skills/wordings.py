"""Has a backbone encode all the ways in which a benchmark's atomic tasks are said."""

from collections.abc import Sequence

import numpy as np

from farl_jax.skills.backbones import Backbone
from farl_jax.skills.benchmark import Atomic


def all_texts(atomics: Sequence[Atomic]) -> list[str]:
    """Return the tasks' instructions in order, and then their other wordings, each once."""
    others = (text for atomic in atomics for text in (*atomic.wordings, *atomic.held_out_wordings))
    return list(dict.fromkeys([*(atomic.instruction for atomic in atomics), *others]))


def encode_wordings(
    backbone: Backbone, atomics: Sequence[Atomic]
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """Return the encodings of the instructions, of the wordings for training, and of those for scoring.

    The first has shape [atomic tasks, ...]. The others have shape [atomic tasks, wordings, ...], in which a task with
    fewer wordings than another repeats its own. They are None if no task has such wordings.
    """
    texts = all_texts(atomics)
    encoded, row_of = np.asarray(backbone.encode(texts)), {text: row for row, text in enumerate(texts)}

    def table(wordings: Sequence[Sequence[str]]) -> np.ndarray:
        return encoded[
            np.array([np.resize([row_of[text] for text in own], max(map(len, wordings))) for own in wordings])
        ]

    seen = [list(dict.fromkeys([atomic.instruction, *atomic.wordings])) for atomic in atomics]
    held_out = [atomic.held_out_wordings or own for atomic, own in zip(atomics, seen, strict=True)]
    return (
        encoded[: len(atomics)],
        table(seen) if any(atomic.wordings for atomic in atomics) else None,
        table(held_out) if any(atomic.held_out_wordings for atomic in atomics) else None,
    )
