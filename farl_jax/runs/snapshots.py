"""Lanes' states on disk, from the wave that leaves them to the end of the next."""

import shutil
from pathlib import Path

import numpy as np

from farl_jax.population.design import Lane
from farl_jax.population.snapshot import Snapshot
from farl_jax.population.tally import Tally

_FOLDER = "states"


def save_snapshot(run: Path, wave: int, lane: Lane, snapshot: Snapshot) -> None:
    path = _path(run, wave, lane)
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = dict(zip(Tally._fields, zip(*snapshot.tallies, strict=True), strict=True))
    np.savez(path, stops=snapshot.stops, allow_pickle=False, **columns, **snapshot.arrays)


def load_snapshot(run: Path, wave: int, lane: Lane) -> Snapshot | None:
    if not (path := _path(run, wave, lane)).is_file():
        return None
    with np.load(path) as stored:
        arrays = dict(stored)
    stops, columns = arrays.pop("stops").tolist(), [arrays.pop(name) for name in Tally._fields]
    return Snapshot(arrays, stops, [Tally._make(row) for row in zip(*columns, strict=True)])


def drop_snapshots(run: Path, but: int) -> None:
    for folder in (run / _FOLDER).glob("wave*"):
        if folder.name != f"wave{but}":
            shutil.rmtree(folder)


def _path(run: Path, wave: int, lane: Lane) -> Path:
    return run / _FOLDER / f"wave{wave}" / f"{lane.design.id}-{lane.seed}.npz"
