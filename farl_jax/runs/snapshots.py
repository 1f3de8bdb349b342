"""Saves and loads lanes' training states, in subfolders of a run's `states` folder.

The host loop keeps a subfolder for each wave with lanes that may resume later, and one for the training in progress.
"""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from farl_jax.designs.design import Design, Lane
from farl_jax.population.metrics import Metrics
from farl_jax.population.snapshot import Snapshot
from farl_jax.runs.arrays import load_arrays, save_arrays
from farl_jax.runs.damage import reading
from farl_jax.runs.entries import Entry
from farl_jax.runs.format1 import renamed_snapshot

_FOLDER = "states"


def wave_folder(wave: int) -> str:
    """Return the name of the subfolder that holds the snapshots of a finished wave."""
    return f"wave{wave}"


def final_folder(design: Design, steps: int, seeds: int) -> str:
    """Return the name of the subfolder that holds the snapshots of a finished round of a final training."""
    return f"final-{design.id}-{steps}x{seeds}"


def folder_of(entry: Entry) -> str:
    """Return the name of the subfolder that holds an entry's snapshots."""
    return final_folder(entry.design, entry.steps, len(entry.lanes)) if entry.final else wave_folder(entry.wave)


def save_snapshots(run: Path, subfolder: str, lanes: Sequence[Lane], snapshots: Mapping[int, Snapshot]) -> None:
    """Write each snapshot to its own file in `subfolder`. The keys of `snapshots` are indices into `lanes`."""
    for i, snapshot in snapshots.items():
        columns = {name: np.array([getattr(m, name) for m in snapshot.metric_history]) for name in Metrics._fields}
        counts = {"stops": np.array(snapshot.stops), "done": snapshot.done}
        save_arrays(_path(run, subfolder, lanes[i]), counts | columns | snapshot.arrays)


def load_snapshots(run: Path, subfolder: str, lanes: Sequence[Lane]) -> dict[int, Snapshot]:
    """Return the snapshots that `subfolder` holds for any of `lanes`, by index into `lanes`."""
    return {i: _load(path) for i, lane in enumerate(lanes) if (path := _path(run, subfolder, lane)).is_file()}


def snapshot_names(run: Path, subfolder: str) -> list[str]:
    """Return the paths of the snapshots in `subfolder`, relative to the run's folder."""
    return sorted(path.relative_to(run).as_posix() for path in (run / _FOLDER / subfolder).glob("*.npz"))


def missing_snapshots(run: Path, subfolder: str, lanes: Sequence[Lane], saved: Sequence[str]) -> list[Path]:
    """Return the snapshots of `lanes` that have gone from `subfolder`, given its earlier `snapshot_names`."""
    paths = (_path(run, subfolder, lane) for lane in lanes)
    return [path for path in paths if path.relative_to(run).as_posix() in saved and not path.is_file()]


def drop_snapshots(run: Path, keep: Sequence[Entry]) -> list[str]:
    """Delete every snapshot except those of the entries in `keep`, and return the `snapshot_names` that are left."""
    kept = {_path(run, folder_of(e), Lane(e.design, lane.seed)) for e in keep for lane in e.lanes}
    subfolders = {path.parent for path in kept if path.is_file()}
    for folder in [*(run / _FOLDER).glob("wave*"), *(run / _FOLDER).glob("final*")]:
        if folder in subfolders:
            for path in set(folder.glob("*.npz")) - kept:
                path.unlink()
        else:
            shutil.rmtree(folder)
    return [name for folder in sorted(subfolders) for name in snapshot_names(run, folder.name)]


def _load(path: Path) -> Snapshot:
    with reading(path, "Restore it from a copy, or else move or delete it, and that lane trains again."):
        arrays = renamed_snapshot(load_arrays(path))
        stops, done = arrays.pop("stops").tolist(), int(arrays.pop("done"))
        columns = [arrays.pop(name) for name in Metrics._fields]
        return Snapshot(arrays, stops, [Metrics._make(row) for row in zip(*columns, strict=True)], done)


def _path(run: Path, subfolder: str, lane: Lane) -> Path:
    return run / _FOLDER / subfolder / f"{lane.design.id}-{lane.seed}.npz"
