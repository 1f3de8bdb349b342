"""Policies on disk, as Orbax checkpoints with a row a lane."""

from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from orbax.checkpoint.experimental import v1 as orbax

from farl_jax.learners.moments import Moments
from farl_jax.population.policy import Policy
from farl_jax.runs.entries import LaneEntry


def save_policies(path: Path, policy: Policy) -> None:
    orbax.save(path.resolve(), {"actor": policy.actor, "moments": policy.moments._asdict()}, overwrite=True)


def load_policies(path: Path) -> Policy:
    stored = orbax.load(path.resolve())
    return Policy(stored["actor"], Moments(**stored["moments"]))


def policies_of(folder: Path, lanes: Sequence[LaneEntry]) -> Policy:
    """The policies of one design's lanes, stacked in their order.

    A wave that was split to fit memory can have padded them to different widths. Padding is inert, so
    all are cut to the narrowest.
    """
    stored = {name: load_policies(folder / name) for name in {lane.policies for lane in lanes}}

    def row(lane: LaneEntry) -> Policy:
        return jax.tree.map(lambda x: x[lane.row], stored[lane.policies])

    def stack(*arrays: np.ndarray) -> np.ndarray:
        narrowest = tuple(map(slice, min(array.shape for array in arrays)))
        return np.stack([array[narrowest] for array in arrays])

    return jax.tree.map(stack, *map(row, lanes))
