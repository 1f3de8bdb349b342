"""Decides whether a command may resume the run in its `out` folder, by comparing its settings with the stored ones."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from farl_jax.api.configs import flatten_keys
from farl_jax.errors import UserError
from farl_jax.references import to_json
from farl_jax.runs.ledger import FILENAME, Ledger, read_ledger
from farl_jax.runs.steering import record_changes
from farl_jax.tasks.identity import Parts, joined, parts_digest, parts_of, what_changed
from farl_jax.tasks.task import LoadedTask

# The settings that may be raised when any run is resumed. A value of None means no limit.
LIMITS = (
    "budget.steps",
    "budget.minutes",
    "budget.target",
    "llm_settings.max_usd",
    "llm_settings.max_tokens_total",
    "steps",
    "rounds",
)
TASK_DIGEST = "task_file_hash"  # The key of the task's digest in a run's settings.
TASK_PARTS = "task_parts"  # The key of the task's `Parts` in a ledger's metadata.


def check_and_store_settings(
    ledger: Ledger,
    settings: dict[str, Any],
    task: LoadedTask,
    records: Mapping[str, Any] | None = None,
    steerable: bool = False,
) -> dict[str, Any]:
    """Store a run's settings, and return them as JSON values. Refuse any change except a raised limit.

    A `steerable` search may also get a lower limit or another hint. Its ledger records each change.

    If the run has finished no wave or round, any setting may change, because there are no results to mix up. This lets
    the user retry after a mistake such as a misspelt model name.

    `records` has the objects that sections of the settings were made from, by the section's key. A field of theirs that
    the stored settings lack counts as its default.
    """
    settings, parts = json.loads(json.dumps(settings)), ledger.metadata(TASK_PARTS)
    digest = ledger.metadata("settings", {}).get(TASK_DIGEST)
    change = digest and what_changed(task, digest, parts)
    if digest and not change:
        settings[TASK_DIGEST] = digest
    changes = []
    if ledger.waves() or ledger.metadata("rounds"):
        earlier = ledger.metadata("settings")
        earlier |= {
            key: _with_defaults(earlier.get(key), settings[key], record) for key, record in (records or {}).items()
        }
        stored, requested = dict(flatten_keys(earlier)), dict(flatten_keys(settings))
        # These come first, since a change to one of them also changes the task, and the task's change much else.
        for key in dict.fromkeys(("task", "goal", "access", "physics", TASK_DIGEST, *stored, *requested)):
            if key == TASK_DIGEST and change:
                raise _refusal(ledger.folder, digest, task, change)
            old, new = stored.get(key), requested.get(key)
            raised = key in LIMITS and old is not None and (new is None or new > old)
            name = key.replace("_settings", "")
            if old != new and (raised or (steerable and key in (*LIMITS, "hint"))):
                changes.append((name, old, new))
            elif old != new:
                rule = "a limit can only be raised" if key in LIMITS else "repeat the original command"
                raise UserError(
                    f"{ledger.folder} holds a run with {name}={_shortened(old)}, not {_shortened(new)}; "
                    f"{rule}, or choose another `out`"
                )
    record_changes(ledger, changes if steerable else [])
    ledger.set_metadata("settings", settings)
    ledger.set_metadata(TASK_PARTS, joined(parts if parts and not change else {}, parts_of(task)))
    return settings


def with_stored_digest(task: LoadedTask, digest: str | None, parts: Parts | None) -> LoadedTask:
    """Return an unchanged task under the digest with which its run began, and any other task as it is.

    A run files its hypotheses and its saved lanes under that digest, which another release may compute differently.
    """
    if digest in (None, task.digest) or what_changed(task, str(digest), parts):
        return task
    return dataclasses.replace(task, digest=str(digest))


def check_same_task(folder: Path, task: LoadedTask) -> None:
    """Refuse a folder whose run has results for another version of the task. The run is only read."""
    if not (folder / FILENAME).is_file():
        return
    with read_ledger(folder) as ledger:
        digest = ledger.metadata("settings", {}).get(TASK_DIGEST)
        if ledger.waves() and (change := what_changed(task, digest, ledger.metadata(TASK_PARTS))):
            raise _refusal(folder, digest, task, change)


def _with_defaults(stored: Any, requested: Any, record: Any) -> Any:
    """Return a stored setting with the defaults of the fields that it lacks, at any depth.

    `record` is the object that is being asked for, and `requested` is its JSON form.
    """
    if isinstance(record, list | tuple) and isinstance(stored, list) and len(stored) == len(record):
        return list(map(_with_defaults, stored, requested, record))
    if not (dataclasses.is_dataclass(record) and isinstance(stored, dict) and isinstance(requested, dict)):
        return stored
    filled = dict(stored)
    for field in dataclasses.fields(record):
        if (name := field.name) not in requested:
            continue
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if name in stored:
            filled[name] = _with_defaults(stored[name], requested[name], getattr(record, name))
        elif default is not dataclasses.MISSING:
            filled[name] = requested[name] if getattr(record, name) == default else to_json(default)
    return filled


def _refusal(folder: Path, digest: str, task: LoadedTask, change: str) -> UserError:
    # A built-in task's digest is that of its file, and stays the same if a library changes its model.
    current = task.digest if task.digest != digest else parts_digest(parts_of(task))
    return UserError(
        f"{folder} holds a run with {TASK_DIGEST}={digest}, not {current}, because of a change in {change}; "
        "undo the change, or choose another `out`"
    )


def _shortened(value: Any) -> str:
    return text if len(text := str(value)) < 200 else text[:200] + "..."
