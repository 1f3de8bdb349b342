"""Reads the protocol files of the `experiment` command. A protocol is a grid of searches or trainings."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le, MaxLen, MinLen

from farl_jax.api.configs import flatten_keys, read_config
from farl_jax.errors import UserError, unknown
from farl_jax.records import validated

Keys = dict[str, Any]
Repeats = Annotated[int, Ge(1), Le(100)]
_NAME = re.compile(r"\w[\w.=+-]{0,63}")  # A row's or column's name, which is also used as a folder name.


@dataclass(frozen=True)
class SuiteTask:
    """One task of a suite's file.

    Attributes:
        task: A library's id, or a path relative to the suite's file.
        floor: The outcome of random actions.
        top: The outcome that counts as solving the task.
        bounded: Whether no outcome can exceed `top`.
        kind: What makes the task hard.
        reference_learner: The hyperparameters that its reference design changes.
    """

    task: str
    floor: float
    top: float
    bounded: bool = False
    kind: str = ""
    reference_learner: Keys = field(default_factory=dict)


@dataclass(frozen=True)
class Suite:
    """The tasks over which a protocol's rows are compared. They become its columns.

    Attributes:
        file: A YAML file with a section for each part of the suite, in which each name has a `SuiteTask`.
        part: The section to use.
        baseline: The row with which the others are compared.
        only: The names of the part's tasks to use. Without any, all are used.
    """

    file: str
    part: str
    baseline: str
    only: tuple[str, ...] = ()

    def tasks(self) -> dict[str, SuiteTask]:
        if self.part not in (parts := read_config(self.file)):
            raise UserError(f"{self.file}: {unknown('part', self.part, parts)}")
        tasks = {name: validated(SuiteTask, keys, f"{self.file}: {name}.") for name, keys in parts[self.part].items()}
        for name, task in tasks.items():
            if not task.top > task.floor:
                raise UserError(f"{self.file}: {name}.top must be above its floor")
        for name in self.only:
            if name not in tasks:
                raise UserError(f"{self.file}: {unknown('task', name, tasks)}")
        return {name: tasks[name] for name in self.only or tasks}

    def columns(self) -> dict[str, Keys]:
        folder = Path(self.file).parent
        return {
            name: {"task": os.path.normpath(folder / task.task) if task.task.endswith(".py") else task.task}
            for name, task in self.tasks().items()
        }

    def scales(self) -> dict[str, Keys]:
        return {name: {"floor": t.floor, "top": t.top, "bounded": t.bounded} for name, t in self.tasks().items()}


@dataclass(frozen=True)
class Protocol:
    """The contents of a protocol file. Each pair of a row and a column is run `repeats` times.

    Attributes:
        rows: Each row's keys, which override the column's. The key `paper` is not passed to the run: it holds a
            published figure for the table.
        columns: Each column's keys, which override `keys`.
        keys: The keys that all runs share.
        command: The command that each run executes.
        repeats: The number of seeds.
        suite: A suite whose tasks are the columns, or None.
        human_normalised: Whether a second table sets each row between the rows `sparse` and `native`.
    """

    rows: Annotated[dict[str, Keys], MinLen(1), MaxLen(100)]
    columns: Annotated[dict[str, Keys], MaxLen(100)] = field(default_factory=dict)
    keys: Keys = field(default_factory=dict)
    command: Literal["search", "train"] = "search"
    repeats: Repeats = 1
    suite: Suite | None = None
    human_normalised: bool = False

    def keys_of(self, row: str, column: str, changes: Mapping[str, Any]) -> Keys:
        """Return the keys of one row and column, with the command line's `changes` applied last.

        If `changes` names another `budget`, the protocol's `budget.KEY` values are dropped too.
        """
        layers = self.keys, self.columns.get(column, {}), self.rows[row]
        protocol_keys = {key: value for layer in layers for key, value in flatten_keys(layer) if key != "paper"}
        applicable = {
            key: value
            for key, value in protocol_keys.items()
            if not ("budget" in changes and key.startswith("budget."))
        }
        return applicable | dict(changes)

    @property
    def published(self) -> dict[str, str]:
        """Each row's published figure, or an empty string if it has none."""
        return {row: str(keys.get("paper", "")) for row, keys in self.rows.items()}


def read_protocol(path: str) -> Protocol:
    """Read and check a protocol file."""
    protocol = validated(Protocol, read_config(path), f"{path}: ")
    if suite := protocol.suite:
        if protocol.columns:
            raise UserError(f"{path}: a suite's tasks are the columns, so leave `columns` out")
        if suite.baseline not in protocol.rows:
            raise UserError(f"{path}: {unknown('baseline', suite.baseline, protocol.rows)}")
        protocol = replace(protocol, columns=suite.columns())
    if protocol.human_normalised and not (protocol.columns and {"sparse", "native"} <= protocol.rows.keys()):
        raise UserError(f"{path}: `human_normalised` needs columns, and rows named `sparse` and `native`")
    for name in (*protocol.rows, *protocol.columns):
        if not _NAME.fullmatch(name):
            raise UserError(f"{path}: {name!r} cannot name a folder; use up to 64 letters, digits and _ . = + -")
    for keys in (protocol.keys, *protocol.rows.values(), *protocol.columns.values()):
        if reserved := {"seed", "out", "dry_run"} & set(keys):
            raise UserError(f"{path}: `{min(reserved)}` belongs on the command line, not in a protocol")
    return protocol
