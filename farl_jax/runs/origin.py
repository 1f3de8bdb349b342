"""Records where a run's task came from, so that `eval` and `make_env` can load it without being told."""

from pathlib import Path
from typing import Any

from farl_jax.bundled import builtin_tasks
from farl_jax.errors import UserError
from farl_jax.runs.ledger import FILENAME, read_ledger
from farl_jax.tasks.loading import is_adapted

ORIGIN = "task_origin"


def origin_of(task: Any, evaluator: Any) -> dict[str, Any]:
    """Return the `task` and `evaluator` keys as they are stored: a name, an absolute path, or False for an object."""

    def stored(value: Any) -> Any:
        if not isinstance(value, str):
            return value and False
        return str(Path(value).expanduser().resolve()) if value.endswith(".py") else value

    return {"task": stored(task), "evaluator": stored(evaluator)}


def stored_keys(champion: Path, task: Any, evaluator: Any) -> dict[str, Any]:
    """Return the `task`, `evaluator`, `physics` and `seed` of a champion's run, with any given ones in their place.

    Another task comes with its own evaluator, unless one is given too.
    """
    settings, origin = dict[str, Any](), None
    if ((run := champion.resolve().parent) / FILENAME).exists():
        with read_ledger(run) as ledger:
            settings, origin = ledger.metadata("settings", {}), ledger.metadata(ORIGIN)
    keys = {"physics": settings.get("physics", "auto"), "seed": settings.get("seed", 0)}
    if task is not None:
        return keys | {"task": task, "evaluator": evaluator, "physics": "auto"}
    if origin is None:
        name = settings.get("task", "")
        origin = {"task": (name in builtin_tasks() or is_adapted(name)) and name, "evaluator": None}
    origin |= {"evaluator": evaluator} if evaluator else {}
    for name, value in origin.items():
        if value is False:
            raise UserError(f"{champion} does not say where its {name} is; give `{name}`")
    return keys | origin
