"""The `experiment` command: a protocol's runs, each an ordinary one in a folder of its own, and their table."""

import itertools
import json
import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from farl_jax.cli.finished import finished, run_once
from farl_jax.cli.printing import console, plain, say
from farl_jax.cli.protocols import Keys, Repeats, read_protocol
from farl_jax.cli.search import search
from farl_jax.cli.search_keys import prepared
from farl_jax.cli.settings import Seed, Text, field_names, split_keys
from farl_jax.cli.train import train, train_keys
from farl_jax.errors import UserError, unknown
from farl_jax.report.experiment import summary, table
from farl_jax.runs.files import disk_errors, write_whole
from farl_jax.runs.ledger import FORMAT
from farl_jax.tasks.loading import source_of

_STAMP = "experiment.json"


@dataclass(frozen=True)
class ExperimentKeys:
    protocol: Text
    rows: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    repeats: Repeats | None = None
    seed: Seed = 0
    out: Text | None = None
    dry_run: bool = False


class Cell(NamedTuple):
    row: str
    column: str
    keys: Keys


def experiment(**given: Any) -> None:
    """Repeat after repeat, so that one which is cut short is still even. Keys that are not its own go to every run."""
    own = field_names(ExperimentKeys)
    keys, _ = split_keys(ExperimentKeys, {key: value for key, value in given.items() if key in own}, {})
    changes = {key: value for key, value in given.items() if key not in own}
    protocol = read_protocol(keys.protocol)
    folder = Path(keys.out or f"outputs/{Path(keys.protocol).stem}").expanduser()
    seeds, columns = range(keys.seed, keys.seed + (keys.repeats or protocol.repeats)), list(protocol.columns) or [""]
    cells = [
        Cell(row, column, protocol.keys_of(row, column, changes) | {"seed": s, "out": folder / column / f"{row}-{s}"})
        for s, column, row in itertools.product(seeds, columns, protocol.rows)
    ]
    pairs = set(itertools.product(_chosen("row", keys.rows, protocol.rows), _chosen("column", keys.columns, columns)))
    chosen = [cell for cell in cells if cell[:2] in pairs]
    command, check = (train, train_keys) if protocol.command == "train" else (search, prepared)
    for cell in chosen[-len(pairs) :]:  # so that a mistake in the last run does not wait for the others
        try:
            check(cell.keys | {"out": None})
        except UserError as error:
            raise UserError(f"{_title(cell)}: {error}") from error
    if keys.dry_run:
        if command is train:
            raise UserError("dry_run=true plans searches, and this protocol has none")
        for cell in chosen[: len(pairs)]:
            console().print(plain(f"\n{_title(cell)}", "bold"))
            search(dry_run=True, **cell.keys | {"out": None})
        say(f"\n{len(chosen)} searches in all: each of these on {len(seeds)} seed(s)")
        return
    about = {"format": FORMAT, "rows": protocol.published, "columns": list(protocol.columns), "changes": changes}
    for number, cell in enumerate(chosen, 1):
        console().print(plain(f"\n{_title(cell)}: run {number} of {len(chosen)}", "bold"))
        run_once(cell.keys["out"] / _STAMP, _stamp(cell), partial(command, **cell.keys))
        with disk_errors(folder):
            text = _write(folder, about, cells)
    say(f"\n{text}\nwrote results.json and results.md in {folder}")


def _chosen(what: str, names: tuple[str, ...], valid: Collection[str]) -> Collection[str]:
    for name in names:
        if name not in valid:
            raise UserError(unknown(what, name, valid))
    return names or valid


def _title(cell: Cell) -> str:
    return ", ".join(filter(None, [cell.row, cell.column, f"seed {cell.keys['seed']}"]))


def _stamp(cell: Cell) -> Keys:
    """The run's keys, with each file's digest in place of its path."""

    def stamped(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(stamped, value))
        is_file = isinstance(value, str) and os.path.isfile(path := os.path.expanduser(value))  # noqa: PTH111, PTH113 (any text is safe)
        return source_of(Path(path), "protocol's").digest if is_file else value

    return {key: stamped(value) for key, value in cell.keys.items() if key != "out"}


def _write(folder: Path, about: Keys, cells: list[Cell]) -> str:
    """Of every run that has ended, whichever command ran it."""
    ended = ((cell, finished(cell.keys["out"] / _STAMP, _stamp(cell))) for cell in cells)
    runs = [{"row": cell.row, "column": cell.column, **summary(result)} for cell, result in ended if result]
    results = about | {"runs": runs}
    write_whole(folder / "results.json", f"{json.dumps(results, ensure_ascii=False, indent=1)}\n".encode())
    write_whole(folder / "results.md", (text := table(results)).encode())
    return text
