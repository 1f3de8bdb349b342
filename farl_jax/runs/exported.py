"""The exported forms of the programs that a user gave as Python functions, in a run's or a champion's folder."""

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
    """Store the exported form of each of the `sources` that stands for a function."""
    for source in checker.exported.keys() & sources:
        stored = {"source": source, "interface": _as_json(interface), "traced": checker.exported[source]}
        write_atomically(folder / _FOLDER / f"{program_id(source)}.json", json.dumps(stored).encode())


def load_exported(folder: Path, checker: Checker, interface: Interface) -> None:
    """Give the checker the folder's exported programs. One that was traced for another interface is left out."""
    for path in (folder / _FOLDER).glob("*.json"):
        try:
            stored = json.loads(path.read_bytes())
            if stored["interface"] == _as_json(interface):
                checker.exported[stored["source"]] = stored["traced"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UserError(f"cannot read {path}: {error!r}") from error


def _as_json(interface: Interface) -> Any:
    return json.loads(json.dumps(dataclasses.asdict(interface)))
