"""Stores the programs that a user gave as Python functions, in a run's or a champion's folder.

Such a program cannot be rebuilt from its source text, so its traced `jax.export` form is stored.
"""

import dataclasses
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from farl_jax.programs.checker import Checker
from farl_jax.programs.source import program_id, read_source
from farl_jax.runs.damage import (
    REBUILD_CHAMPION,
    DamageError,
    listed_checksums,
    reading,
    set_aside,
    verify_checksum,
    write_with_checksum,
)
from farl_jax.tasks.interface import Interface

_FOLDER = "exported"


def save_exported(folder: Path, checker: Checker, interface: Interface, sources: Iterable[str]) -> None:
    """Store the exported form of each program in `sources` that was given as a function.

    One that is already stored is left as it is, unless it is damaged, in which case it is first set aside.
    """
    for source in checker.exported.keys() & sources:
        if (path := folder / _name(source)).exists():
            try:
                if _read(folder, _name(source), interface):
                    continue
            except DamageError:
                set_aside(path)
        stored = {"source": source, "interface": _as_json(interface), "traced": checker.exported[source]}
        write_with_checksum(folder, _name(source), json.dumps(stored).encode())


def load_exported(folder: Path, checker: Checker, interface: Interface, sources: Iterable[str] | None = None) -> None:
    """Add a champion's exported programs to the checker, except those that were traced for another interface.

    Args:
        folder: The champion's folder.
        checker: The checker that will be asked for the programs.
        interface: The interface of the task on which they will run.
        sources: The programs that are needed. By default they all are.

    Raises:
        DamageError: If a needed program's exported form is missing or damaged. Its text must not run in its place,
            because the text may leave out what the function closed over.
    """
    listed = listed_checksums(folder)
    names = {f"{_FOLDER}/{path.name}" for path in (folder / _FOLDER).glob("*.json")}
    names |= {name for name in listed if name.startswith(f"{_FOLDER}/")}
    if not listed:  # Then only the last line of a program's text shows that it has an exported form.
        texts = [read_source(path) for name in ("observation", "reward") if (path := folder / f"{name}.py").is_file()]
        names |= {_name(text) for text in texts if re.search(r"\nEXPORTED = .*\n\Z", text)}
    for name in sorted(names if sources is None else names & set(map(_name, sources))):
        checker.exported |= _read(folder, name, interface)


def _read(folder: Path, name: str, interface: Interface) -> dict[str, Any]:
    """Return the file's traced program, keyed by its source. The dict is empty if it is for another interface."""
    verify_checksum(folder, name, REBUILD_CHAMPION)
    with reading(folder / name, REBUILD_CHAMPION):
        stored = json.loads((folder / name).read_bytes())
        if _name(stored["source"]) != name:
            raise ValueError("it holds another program")
        return {stored["source"]: stored["traced"]} if stored["interface"] == _as_json(interface) else {}


def _name(source: str) -> str:
    return f"{_FOLDER}/{program_id(source)}.json"


def _as_json(interface: Interface) -> Any:
    """Return the interface as it would be read back from JSON, so that it can be compared with a stored one."""
    return json.loads(json.dumps(dataclasses.asdict(interface)))
