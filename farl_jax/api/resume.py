"""The rule for running a command again with the same `out`."""

import json
from typing import Any

from farl_jax.api.configs import dotted
from farl_jax.errors import UserError
from farl_jax.runs.ledger import Ledger

# None stands for no limit.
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
    """Store a run's settings, and refuse any change to them but a raised limit.

    A run that has finished no wave or round has nothing that could be mixed up, so anything may change: the
    first attempt may have ended on a misspelt model.
    """
    settings = json.loads(json.dumps(settings))
    if ledger.waves() or ledger.metadata("rounds"):
        before, now = dict(dotted(ledger.metadata("settings"))), dict(dotted(settings))
        for key in {**before, **now}:
            old, new = before.get(key), now.get(key)
            raised = key in LIMITS and old is not None and (new is None or new > old)
            if old != new and not raised:
                rule = "a limit can only be raised" if key in LIMITS else "repeat the original command"
                if key == "task_file_hash":
                    rule = "the task's file, its model or its evaluator has changed; restore it"
                name = key.replace("_settings", "")
                raise UserError(
                    f"{ledger.folder} holds a run with {name}={_brief(old)}, not {_brief(new)}; "
                    f"{rule}, or choose another `out`"
                )
    ledger.set_metadata("settings", settings)
    return settings


def _brief(value: Any) -> str:
    return text if len(text := str(value)) < 200 else text[:200] + "..."
