"""Lets `compare` and `experiment` skip the runs that have already finished.

When a run ends, its settings are written as JSON to a stamp file next to its result.json. The run counts as finished
only while that stamp equals the settings that are asked for.
"""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from farl_jax.api.search import NoChampion
from farl_jax.runs.damage import DamageError
from farl_jax.runs.result import read_result


def read_json(path: Path) -> Any:
    """Return a JSON file's contents, or None if it is missing or malformed."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return json.loads(path.read_bytes())
    return None


def finished_result(stamp_path: Path, stamp: Any) -> Any:
    """Return the contents of the run's result.json if the file `stamp_path` holds `stamp`, and otherwise None.

    A run whose result.json is damaged counts as unfinished, since resuming it writes that file again.
    """
    with contextlib.suppress(DamageError):
        return read_result(stamp_path.parent) if read_json(stamp_path) == stamp else None
    return None


def run_once(stamp_path: Path, stamp: Any, run: Callable[[], object]) -> Any:
    """Call `run` unless the run has finished with the settings `stamp`, and return its result.json's contents.

    A finished run is not opened again, because that would add to its recorded time. A search in which no design trained
    counts as finished.
    """
    if not finished_result(stamp_path, stamp):
        jax.clear_caches()  # No run should look faster because an earlier one compiled its functions.
        with contextlib.suppress(NoChampion):
            run()
        stamp_path.write_text(json.dumps(stamp))
    return finished_result(stamp_path, stamp)
