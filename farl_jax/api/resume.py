"""Decides whether a command may resume the run in its `out` folder, by comparing its settings with the stored ones."""

import json
from typing import Any

from farl_jax.api.configs import flatten_keys
from farl_jax.errors import UserError
from farl_jax.runs.ledger import Ledger

# The settings that may be raised when a run is resumed. A value of None means no limit.
LIMITS = (
    "budget.steps",
    "budget.minutes",
    "budget.target",
    "llm_settings.max_usd",
    "llm_settings.max_tokens_total",
    "steps",
    "rounds",
)


def check_and_store_settings(ledger: Ledger, settings: dict[str, Any]) -> dict[str, Any]:
    """Store a run's settings, and return them as JSON values. Refuse any change except a raised limit.

    If the run has finished no wave or round, any setting may change, because there are no results to mix up. This lets
    the user retry after a mistake such as a misspelt model name.
    """
    settings = json.loads(json.dumps(settings))
    if ledger.waves() or ledger.metadata("rounds"):
        stored, requested = dict(flatten_keys(ledger.metadata("settings"))), dict(flatten_keys(settings))
        for key in {**stored, **requested}:
            old, new = stored.get(key), requested.get(key)
            raised = key in LIMITS and old is not None and (new is None or new > old)
            if old != new and not raised:
                rule = "a limit can only be raised" if key in LIMITS else "repeat the original command"
                if key == "task_file_hash":
                    rule = "the task's file, its model or its evaluator has changed; restore it"
                name = key.replace("_settings", "")
                raise UserError(
                    f"{ledger.folder} holds a run with {name}={_shortened(old)}, not {_shortened(new)}; "
                    f"{rule}, or choose another `out`"
                )
    ledger.set_metadata("settings", settings)
    return settings


def _shortened(value: Any) -> str:
    return text if len(text := str(value)) < 200 else text[:200] + "..."
