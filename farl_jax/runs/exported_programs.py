"""Stores the programs that a user gave as Python functions, in a run's or a champion's folder.

Such a program cannot be rebuilt from its source text, so its traced `jax.export` form is stored.
"""

import dataclasses
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from farl_jax.errors import UserError
from farl_jax.programs.checker import Checker
from farl_jax.programs.source import program_id
from farl_jax.runs.files import write_atomically
from farl_jax.tasks.interface import Interface

_FOLDER = "exported"


def save_exported(folder: Path, checker: Checker, interface: Interface, sources: Iterable[str]) -> None:
    """Store the exported form of each program in `sources` that was given as a function."""
    for source in checker.exported.keys() & sources:
        stored = {"source": source, "interface": _as_json(interface), "traced": checker.exported[source]}
        write_atomically(folder / _FOLDER / f"{program_id(source)}.json", json.dumps(stored).encode())


def load_exported(folder: Path, checker: Checker, interface: Interface) -> None:
    """Add the folder's exported programs to the checker, except those that were traced for another interface."""
    for path in (folder / _FOLDER).glob("*.json"):
        try:
            stored = json.loads(path.read_bytes())
            if stored["interface"] == _as_json(interface):
                checker.exported[stored["source"]] = stored["traced"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(f"cannot read {path}: {error!r}") from error


def _as_json(interface: Interface) -> Any:
    """Return the interface as it would be read back from JSON, so that it can be compared with a stored one."""
    return json.loads(json.dumps(dataclasses.asdict(interface)))
