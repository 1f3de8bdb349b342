"""Checks that a champion's text files are those that its run wrote, since a changed digit would otherwise go unseen.

People edit a champion's programs and its design.json on purpose, so a change to those gives a warning, not an error.
"""

import warnings
from pathlib import Path
from typing import Any

from farl_jax.designs.design import Design
from farl_jax.errors import UserError
from farl_jax.programs.source import read_source
from farl_jax.runs.damage import (
    CHECKSUMS,
    REBUILD_CHAMPION,
    DamageError,
    listed_checksums,
    reading,
    set_aside,
    verify_checksum,
)
from farl_jax.runs.ledger import read_ledger
from farl_jax.runs.policies import load_policies

TEXT_FILES = ("observation.py", "reward.py", "design.json", "interface.json")


def read_program(folder: Path, name: str) -> str:
    """Return the text of the champion's program `name`, or raise `DamageError` if it is missing or empty."""
    with reading(path := folder / f"{name}.py", REBUILD_CHAMPION):
        if not path.read_bytes():
            raise ValueError("it is empty")
    _warn_if_changed(folder, path.name)
    return read_source(path)


def verify_design(folder: Path, design: Design, settings: dict[str, Any], programs: tuple[str, ...]) -> None:
    """Warn if a champion's design is not the one that its run wrote.

    A champion without checksums, as in format 1, is compared with its run's ledger, if that is beside it and intact.

    Args:
        folder: The champion's folder.
        design: The design that was read from it.
        settings: The contents of its design.json.
        programs: The names of the programs that were read.
    """
    _warn_if_changed(folder, "design.json")
    if (folder / CHECKSUMS).exists() or folder.resolve().name != "champion":
        return
    try:
        with read_ledger(folder.resolve().parent) as ledger:
            entries = ledger.trainings()
    except UserError:
        return
    own = {name: getattr(design, name) for name in programs}
    matches = {f"{name}.py": [e for e in entries if getattr(e.design, name) == text] for name, text in own.items()}
    matches["design.json"] = [
        entry
        for entry in entries
        if (entry.steps, [lane.seed for lane in entry.lanes]) == (settings.get("steps"), settings.get("seeds"))
        and _settings_of(entry.as_trained) == _settings_of(design)
    ]
    for name, found in matches.items():
        if entries and not found:
            _warn_of_change(folder / name)


def set_aside_if_damaged(folder: Path) -> None:
    """Rename a champion's folder that is about to be replaced, if its policy or a listed file is damaged or edited."""
    try:
        if folder.exists():
            for name in listed_checksums(folder):
                verify_checksum(folder, name, REBUILD_CHAMPION)
            load_policies(folder / "policy")
    except DamageError:
        set_aside(folder)


def _warn_if_changed(folder: Path, name: str) -> None:
    try:
        verify_checksum(folder, name, REBUILD_CHAMPION)
    except DamageError:
        _warn_of_change(folder / name)


def _warn_of_change(path: Path) -> None:
    text = f"{path} is not as its run wrote it, and is used as it is. If you did not edit it, it is damaged."
    warnings.warn(f"{text} {REBUILD_CHAMPION}", stacklevel=1)


def _settings_of(design: Design) -> tuple[Any, ...]:
    return design.learner, design.weights, design.exploration, design.relay
