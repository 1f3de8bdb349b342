"""Implements the `experiment` command, which runs a protocol's grid and tabulates the results.

Each cell of the grid is an ordinary search or training in a folder of its own.
"""

import contextlib
import functools
import itertools
import json
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from farl_jax.api.keys import RunKeys, Seed, Text, field_names, split_keys
from farl_jax.api.resume import check_same_task
from farl_jax.api.runtime import configure_jax
from farl_jax.api.search import search_from_keys
from farl_jax.api.search_inputs import load_inputs
from farl_jax.api.train import train_from_keys, train_keys
from farl_jax.bundled import builtin_tasks
from farl_jax.console.printing import console, plain, say
from farl_jax.errors import UserError, unknown
from farl_jax.report.experiment import summary, table
from farl_jax.runs.champion import find_champion_folder, read_design
from farl_jax.runs.files import disk_errors, write_atomically
from farl_jax.runs.ledger import SUMMARY_FORMAT
from farl_jax.studies.finished import finished_result, run_once
from farl_jax.studies.protocols import Keys, Repeats, read_protocol
from farl_jax.tasks.loading import is_adapted, load_task
from farl_jax.tasks.sources import source_of
from farl_jax.tasks.task import LoadedTask

_STAMP = "experiment.json"  # The stamp file in each run's folder; see `studies.finished`.
_TASK_KEYS = ("task", "access", "physics", "goal", "evaluator")


@dataclass(frozen=True)
class ExperimentKeys:
    """The keys of the `experiment` command itself, which docs/commands.md describes."""

    protocol: Text
    rows: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    repeats: Repeats | None = None
    seed: Seed = 0
    out: Text | None = None
    dry_run: bool = False


class Cell(NamedTuple):
    """One run of the grid: its row, its column (empty if the protocol has none), and its keys with `seed` and `out`."""

    row: str
    column: str
    keys: Keys


def experiment(raw_keys: Mapping[str, Any]) -> None:
    """Run the chosen rows and columns of a protocol, and rewrite the table after each run.

    Keys that are not in `ExperimentKeys` are passed to every run. All cells run on one seed before any runs on the
    next, so an interrupted experiment is still balanced.
    """
    experiment_names = field_names(ExperimentKeys)
    keys, _ = split_keys(ExperimentKeys, {key: value for key, value in raw_keys.items() if key in experiment_names}, {})
    changes = {key: value for key, value in raw_keys.items() if key not in experiment_names}
    protocol = read_protocol(keys.protocol)
    folder = Path(keys.out or f"outputs/{Path(keys.protocol).stem}").expanduser()
    seeds, columns = range(keys.seed, keys.seed + (keys.repeats or protocol.repeats)), list(protocol.columns) or [""]
    cells = [
        Cell(row, column, protocol.keys_of(row, column, changes) | {"seed": s, "out": folder / column / f"{row}-{s}"})
        for s, column, row in itertools.product(seeds, columns, protocol.rows)
    ]
    pairs = set(itertools.product(_chosen("row", keys.rows, protocol.rows), _chosen("column", keys.columns, columns)))
    chosen = [cell for cell in cells if cell[:2] in pairs]
    search = functools.partial(search_from_keys, steerable=False)
    command, check = (train_from_keys, train_keys) if protocol.command == "train" else (search, load_inputs)
    for cell in chosen[-len(pairs) :]:  # Check each row and column first, so that no mistake is found hours later.
        try:
            configure_jax(cell.keys.get("physics"))
            check(cell.keys | {"out": None})
        except UserError as error:
            raise UserError(f"{_title(cell)}: {error}") from error
    if keys.dry_run:
        if command is train_from_keys:
            raise UserError("dry_run=true plans searches, and this protocol has none")
        for cell in chosen[: len(pairs)]:
            console().print(plain(f"\n{_title(cell)}", "bold"))
            search_from_keys(cell.keys | {"out": None, "dry_run": True})
        say(f"\n{len(chosen)} searches in all: each of these on {len(seeds)} seed(s)")
        return
    outdated = _outdated(cells)
    for cell in chosen:
        if refusal := outdated.get(cell.keys["out"]):
            raise UserError(f"{_title(cell)}: {refusal}") from refusal
    current = [cell for cell in cells if cell.keys["out"] not in outdated]
    header = {
        "format": SUMMARY_FORMAT,
        "rows": protocol.published,
        "columns": list(protocol.columns),
        "changes": changes,
    }
    if protocol.suite:
        header |= {"scales": protocol.suite.scales(), "baseline": protocol.suite.baseline}
    if protocol.human_normalised:
        header |= {"human_normalised": True}
    for number, cell in enumerate(chosen, 1):
        console().print(plain(f"\n{_title(cell)}: run {number} of {len(chosen)}", "bold"))
        run_once(cell.keys["out"] / _STAMP, _stamp(cell), partial(command, cell.keys))
        with disk_errors(folder):
            text = _write(folder, header, current)
    say(f"\n{text}\nwrote results.json and results.md in {folder}")


def _chosen(kind: str, names: tuple[str, ...], valid: Collection[str]) -> Collection[str]:
    """Check the names of the rows or columns that the user chose, and return them, or all if none was chosen."""
    for name in names:
        if name not in valid:
            raise UserError(unknown(kind, name, valid))
    return names or valid


def _title(cell: Cell) -> str:
    return ", ".join(filter(None, [cell.row, cell.column, f"seed {cell.keys['seed']}"]))


def _stamp(cell: Cell) -> Keys:
    """Return the run's keys without `out`, and with each file's digest in place of its path."""

    def stamped(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(stamped, value))
        is_file = isinstance(value, str) and os.path.isfile(path := os.path.expanduser(value))  # noqa: PTH111, PTH113 (any text is safe)
        return source_of(Path(path), "protocol's").digest if is_file else value

    stamp = {key: stamped(value) for key, value in cell.keys.items() if key != "out"}
    if stamp.get("design"):
        with contextlib.suppress(UserError):  # An earlier cell may have yet to write it. The run reports a mistake.
            stamp["design"] = read_design(find_champion_folder(Path(cell.keys["design"]).expanduser()))[0].id
    return stamp


def _outdated(cells: list[Cell]) -> dict[Path, UserError]:
    """Find the finished runs whose task has changed or does not load, and return the cause for each run's folder.

    A stamp has only the files that the keys name, and not the models and modules that those files load.
    """
    causes, tasks = {}, dict[RunKeys, LoadedTask]()
    for cell in cells:
        folder, keys = cell.keys["out"], {key: cell.keys[key] for key in _TASK_KEYS if key in cell.keys}
        is_builtin = keys.get("task") in builtin_tasks() and not keys.get("evaluator")  # Its extra may be missing here.
        if is_builtin or not finished_result(folder / _STAMP, _stamp(cell)):
            continue
        try:
            if (given := split_keys(RunKeys, keys, {})[0]) not in tasks:
                physics = given.physics if is_adapted(given.task) else "native"  # The engine is not part of a task.
                tasks[given] = load_task(given.task, given.access, physics, goal=given.goal, evaluator=given.evaluator)
            check_same_task(folder, tasks[given])
        except UserError as error:
            causes[folder] = error
    return causes


def _write(folder: Path, header: Keys, cells: list[Cell]) -> str:
    """Write results.json and results.md, and return the Markdown table.

    They cover each of `cells` that has finished, including those that another command ran in the same folder.
    """
    ended = ((cell, finished_result(cell.keys["out"] / _STAMP, _stamp(cell))) for cell in cells)
    runs = [{"row": cell.row, "column": cell.column, **summary(result)} for cell, result in ended if result]
    results = header | {"runs": runs}
    write_atomically(folder / "results.json", f"{json.dumps(results, ensure_ascii=False, indent=1)}\n".encode())
    write_atomically(folder / "results.md", (text := table(results)).encode())
    return text
