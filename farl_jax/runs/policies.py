"""Saves and loads trained policies, including the frozen source policies of relays.

Each file holds the policies of one or more lanes, stacked along the first axis.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

import jax
import numpy as np

from farl_jax.designs.design import Design
from farl_jax.learners.normalization import RunningStatistics
from farl_jax.population.policy import Policy
from farl_jax.programs.source import program_id
from farl_jax.runs.arrays import has_arrays, load_arrays, save_arrays, stored_path
from farl_jax.runs.damage import REBUILD_CHAMPION, RESTORE, DamageError, reading, run_remedy
from farl_jax.runs.entries import Entry, LaneEntry

_SOURCES = "sources"


def save_policies(path: Path, policy: Policy) -> None:
    """Write policies to `path`, to which .npz is appended."""
    save_arrays(path.with_suffix(".npz"), {"actor": policy.actor, "obs_statistics": policy.obs_statistics._asdict()})


def load_policies(path: Path, remedy: str = REBUILD_CHAMPION) -> Policy:
    """Read the policies that `save_policies` wrote to `path`, or raise a `DamageError` with the `remedy`."""
    with reading(stored_path(file := path.with_suffix(".npz")), remedy):
        stored = load_arrays(file)
        return Policy(stored["actor"], RunningStatistics(**stored["obs_statistics"]))


def unreadable_policies(folder: Path, entries: Iterable[Entry]) -> list[DamageError]:
    """Return an error for each missing or damaged file among those that hold the entries' policies."""
    errors = []
    for name in sorted({lane.policies for entry in entries for lane in entry.lanes}):
        try:
            load_policies(folder / name)
        except DamageError as error:
            errors.append(error)
    return errors


def policies_of(folder: Path, lanes: Sequence[LaneEntry]) -> Policy:
    """Load the policies of one design's lanes from a run's folder, stacked in the order of `lanes`.

    If a wave was split to fit device memory, its parts may have padded the policies to different widths. Padding has no
    effect on a policy, so all are cut to the narrowest.
    """
    remedy = f"{run_remedy(folder)} `farl report run={folder}` still shows every design, with its programs and scores."
    stored = {name: load_policies(folder / name, remedy) for name in {lane.policies for lane in lanes}}

    def row(lane: LaneEntry) -> Policy:
        with reading(stored_path(folder / f"{lane.policies}.npz"), remedy):
            return jax.tree.map(lambda x: x[lane.row], stored[lane.policies])

    def stack(*arrays: np.ndarray) -> np.ndarray:
        narrowest = tuple(map(slice, min(array.shape for array in arrays)))
        return np.stack([array[narrowest] for array in arrays])

    return jax.tree.map(stack, *map(row, lanes))


def save_relay_source(folder: Path, entry: Entry, lane: LaneEntry) -> str:
    """Store one lane's policy as a relay's source policy, and return the name that it is stored under."""
    name = program_id(f"{entry.design.id}/{entry.steps}/{lane.seed}")
    save_policies(folder / _SOURCES / name, policies_of(folder, [lane]))
    return name


def has_relay_source(folder: Path, design: Design) -> bool:
    """Tell whether `folder` holds the source policy of the design's relay. Without a relay, the answer is True."""
    return design.relay is None or has_arrays(folder / _SOURCES / f"{design.relay.source}.npz")


def load_relay_sources(folder: Path, designs: Iterable[Design]) -> dict[str, Policy]:
    """Load the source policies of the designs' relays, by name and without a lane axis."""
    names = {design.relay.source for design in designs if design.relay}
    stored = {name: load_policies(folder / _SOURCES / name, run_remedy(folder)) for name in names}
    return jax.tree.map(lambda x: x[0], stored)


def copy_relay_source(design: Design, folder: Path, destination: Path) -> None:
    """Copy the source policy of the design's relay, if it has one, from `folder` to `destination`."""
    if design.relay:
        name = Path(_SOURCES, design.relay.source)
        save_policies(destination / name, load_policies(folder / name, RESTORE))
