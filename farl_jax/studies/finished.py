"""One of many runs. Once it has ended, a stamp of its settings lies beside its result."""

import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from farl_jax.api.search import NoChampion


def read_json(path: Path) -> Any:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
        return json.loads(path.read_bytes())
    return None


def finished(path: Path, stamp: Any) -> Any:
    """The result of the run beside `path`, if it ended under these very settings."""
    return read_json(path.with_name("result.json")) if read_json(path) == stamp else None


def run_once(path: Path, stamp: Any, run: Callable[[], object]) -> Any:
    """A run that has ended is not opened again, which would add to its time."""
    if not finished(path, stamp):
        jax.clear_caches()  # so that no run's time gains from what another compiled
        with contextlib.suppress(NoChampion):
            run()
        path.write_text(json.dumps(stamp))
    return finished(path, stamp)
