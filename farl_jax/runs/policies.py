"""Policies on disk, as Orbax checkpoints with a row a lane."""

import contextlib
import logging
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as orbax

from farl_jax.learners.moments import Moments
from farl_jax.population.design import Design
from farl_jax.population.policy import Policy
from farl_jax.programs.source import program_id
from farl_jax.runs.entries import Entry, LaneEntry

_SOURCES = "sources"


def save_policies(path: Path, policy: Policy) -> None:
    """In the layout of Orbax's v1, whose own `save` waits for a cluster's other processes whatever its options say."""
    tree = {"actor": policy.actor, "moments": policy.moments._asdict()}
    with _unlogged(), _checkpointer() as checkpointer:
        checkpointer.save(path.resolve(), orbax.args.Composite(state=orbax.args.PyTreeSave(tree)), force=True)


def load_policies(path: Path) -> Policy:
    with _checkpointer() as checkpointer:
        stored = checkpointer.restore(path.resolve(), orbax.args.Composite(state=orbax.args.PyTreeRestore()))["state"]
    return Policy(stored["actor"], Moments(**stored["moments"]))


@contextlib.contextmanager
def _unlogged() -> Iterator[None]:
    """Orbax logs a traceback of each error that it then raises."""
    logger = logging.getLogger("absl")
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before


def _checkpointer() -> Any:
    alone = orbax.options.MultiprocessingOptions(active_processes={0})
    registry = orbax.handlers.DefaultCheckpointHandlerRegistry()
    handler = orbax.PyTreeCheckpointHandler(use_zarr3=True, multiprocessing_options=alone)
    for arguments in (orbax.args.PyTreeSave, orbax.args.PyTreeRestore):
        registry.add("state", arguments, handler)
    options = orbax.CompositeOptions(multiprocessing_options=alone)
    composite = orbax.CompositeCheckpointHandler(composite_options=options, handler_registry=registry)
    return orbax.Checkpointer(composite, multiprocessing_options=alone)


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


def keep_source(folder: Path, entry: Entry, lane: LaneEntry) -> str:
    """Store one lane's policy as a relay source, under the name that is returned."""
    name = program_id(f"{entry.design.id}/{entry.steps}/{lane.seed}")
    save_policies(folder / _SOURCES / name, policies_of(folder, [lane]))
    return name


def has_source(folder: Path, design: Design) -> bool:
    return design.relay is None or (folder / _SOURCES / design.relay.source).is_dir()


def load_sources(folder: Path, designs: Iterable[Design]) -> dict[str, Policy]:
    names = {design.relay.source for design in designs if design.relay}
    return {name: jax.tree.map(lambda x: x[0], load_policies(folder / _SOURCES / name)) for name in names}


def copy_source(design: Design, folder: Path, destination: Path) -> None:
    if design.relay:
        name = Path(_SOURCES, design.relay.source)
        shutil.copytree(folder / name, destination / name, dirs_exist_ok=True)
