"""Parses a command's `key=value` arguments into a dict."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from farl_jax.api.configs import read_keys_file
from farl_jax.errors import UserError

# Hydra's grammar rejects apostrophes and accents, and splits on commas, so the keys in `VERBATIM_KEYS`, which hold
# paths and free text, bypass it.
_PATHS = {"task", "out", "program", "observation", "design", "reward", "start", "peer_python", "memory", "evaluator"}
VERBATIM_KEYS = _PATHS | {
    "config",
    "protocol",
    "run",
    "init",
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
_PATH_LISTS = {"reward", "start"}  # The keys that take a list of paths.


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    """Return the keys that the arguments give, merged over those of a `config` file if they name one.

    Values follow Hydra's grammar, except paths and free text, which are taken as typed.
    """
    keys: dict[str, Any] = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not equals or not key.strip("+"):
            raise UserError(f"expected key=value, but got {argument!r}")
        key = key.lstrip("+")
        if key in _PATH_LISTS and text.startswith("[") and text.endswith("]") and not Path(text).is_file():
            keys[key] = _split_paths(text[1:-1])
        elif key == "llm.model":  # A name such as org/model:tag@1 must bypass Hydra's grammar too.
            keys[key] = _split_paths(text[1:-1]) if text.startswith("[") and text.endswith("]") else text
        else:
            keys[key] = (
                text if key in VERBATIM_KEYS or text.lower().endswith((".yaml", ".yml")) else _parse_value(key, text)
            )
    return read_keys_file(keys.pop("config")) | keys if "config" in keys else keys


def _split_paths(text: str) -> list[str]:
    """Split a comma-separated list of paths. A path that contains a comma must be in quotes."""
    quote = "'" if text.lstrip().startswith("'") else '"'
    return [path.strip() for path in next(csv.reader([text], quotechar=quote, skipinitialspace=True)) if path.strip()]


def _parse_value(key: str, text: str) -> Any:
    """Parse one value with Hydra's grammar. Refuse a sweep such as `1,2`, which needs `--multirun`."""
    try:
        override = OverridesParser.create().parse_override(f"key={text}")
    except HydraException:
        return text  # The key's type check will refuse it, with an error that names the valid values.
    if override.is_sweep_override():
        raise UserError(f"{key}={text} has several values; write a list as {key}=[{text}], or sweep with --multirun")
    return override.value()
