"""From `key=value` arguments to keyword arguments."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from farl_jax.api.configs import keys_in
from farl_jax.errors import UserError

# Hydra's grammar rejects apostrophes and accents, and splits on commas, so paths and free text bypass it.
_PATHS = {"task", "out", "program", "observation", "design", "reward", "start", "peer_python", "memory", "evaluator"}
AS_TYPED = _PATHS | {
    "config",
    "protocol",
    "run",
    "model",
    "env",
    "hint",
    "goal",
    "sparse",
    "method.reward",
    "llm.replies",
    "llm.base_url",
    "cluster",
}
_LISTS = {"reward", "start"}


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """Values follow Hydra's grammar, except paths and free text, which are taken as typed.

    They override those of a `config` file.
    """
    keys: dict[str, Any] = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals or not key.strip("+"):
            raise UserError(f"expected key=value, but got {argument!r}")
        key = key.lstrip("+")
        if key in _LISTS and text.startswith("[") and text.endswith("]") and not Path(text).is_file():
            keys[key] = _paths(text[1:-1])
        elif key == "llm.model":  # names such as org/model:tag@1
            keys[key] = _paths(text[1:-1]) if text.startswith("[") and text.endswith("]") else text
        else:
            keys[key] = text if key in AS_TYPED or text.lower().endswith((".yaml", ".yml")) else _value(key, text)
    return keys_in(keys.pop("config")) | keys if "config" in keys else keys


def _paths(text: str) -> list[str]:
    """Paths between commas. One that holds a comma itself goes in quotes."""
    quote = "'" if text.lstrip().startswith("'") else '"'
    return [path.strip() for path in next(csv.reader([text], quotechar=quote, skipinitialspace=True)) if path.strip()]


def _value(key: str, text: str) -> Any:
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        return text  # no key's type accepts it, and that error names the valid values
    if override.is_sweep_override():
        raise UserError(f"{key}={text} has several values; write a list as {key}=[{text}], or sweep with --multirun")
    return override.value()
