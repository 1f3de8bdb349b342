"""Stores the whole learner states of a run's delivered lanes, critics included, from which `train init=RUN` goes on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from farl_jax.population.policy import Policy
from farl_jax.population.snapshot import Snapshot
from farl_jax.runs.arrays import load_arrays, save_arrays
from farl_jax.runs.entries import LaneEntry

FILE = "learner.npz"


def save_learner_state(run: Path, lane: LaneEntry, snapshot: Snapshot) -> None:
    """Store a lane's networks and optimiser, beside its policy."""
    arrays = {name: x for name, x in snapshot.arrays.items() if not name.startswith((".rollout", ".replay"))}
    save_arrays(_path(run, lane), arrays)


def copy_learner_state(run: Path, lanes: Sequence[LaneEntry], seed: int, champion: Path) -> None:
    """Copy the state of the lane with the index `seed` to the champion's folder, if the run has it."""
    if (path := _path(run, lanes[seed])).exists():
        (champion / FILE).write_bytes(path.read_bytes())


def starting_state(champion: Path, policy: Policy) -> tuple[Snapshot, bool]:
    """Return the snapshot from which a lane goes on with a champion's `policy`, and whether it has the critics.

    The policy replaces the state's actor, since it may be that of an earlier checkpoint.
    """
    arrays: dict[str, Any] = load_arrays(champion / FILE) if (champion / FILE).exists() else {}
    own = {".state.actor": policy.actor, ".obs_statistics": policy.obs_statistics}
    leaves = {
        prefix + jax.tree_util.keystr(path): x[None]
        for prefix, tree in own.items()
        for path, x in jax.tree.leaves_with_path(tree)
    }
    return Snapshot(arrays | leaves, [], [], 0), bool(arrays)


def _path(run: Path, lane: LaneEntry) -> Path:
    return run / f"{lane.policies}-learner-{lane.row}.npz"
