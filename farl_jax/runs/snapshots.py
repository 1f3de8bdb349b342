"""Lanes' states on disk, on named shelves: those that go on to the next wave, and those of the wave in progress."""

import io
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from farl_jax.errors import UserError
from farl_jax.population.design import Lane
from farl_jax.population.snapshot import Snapshot
from farl_jax.population.tally import Tally
from farl_jax.runs.files import write_whole

_FOLDER = "states"


def save_snapshots(run: Path, shelf: str, lanes: Sequence[Lane], snapshots: Mapping[int, Snapshot]) -> None:
    for i, snapshot in snapshots.items():
        columns: dict[str, Any] = {name: [getattr(tally, name) for tally in snapshot.tallies] for name in Tally._fields}
        packed = io.BytesIO()
        np.savez(packed, stops=snapshot.stops, done=snapshot.done, allow_pickle=False, **columns, **snapshot.arrays)
        write_whole(_path(run, shelf, lanes[i]), packed.getvalue())


def load_snapshots(run: Path, shelf: str, lanes: Sequence[Lane]) -> dict[int, Snapshot]:
    return {i: _load(path) for i, lane in enumerate(lanes) if (path := _path(run, shelf, lane)).is_file()}


def drop_snapshots(run: Path, but: str) -> None:
    for folder in (run / _FOLDER).glob("wave*"):
        if folder.name != but:
            shutil.rmtree(folder)


def _load(path: Path) -> Snapshot:
    try:
        with np.load(path) as stored:
            arrays = dict(stored)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"cannot read {path} ({error}); delete it, and that lane trains again") from error
    stops, done = arrays.pop("stops").tolist(), int(arrays.pop("done"))
    columns = [arrays.pop(name) for name in Tally._fields]
    return Snapshot(arrays, stops, [Tally._make(row) for row in zip(*columns, strict=True)], done)


def _path(run: Path, shelf: str, lane: Lane) -> Path:
    return run / _FOLDER / shelf / f"{lane.design.id}-{lane.seed}.npz"
