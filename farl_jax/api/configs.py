"""Reads and merges YAML configs: the bundled budgets and methods, and a user's own files."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from farl_jax.bundled import bundled_configs
from farl_jax.errors import UserError, unknown
from farl_jax.references import to_json

MAX_CONFIG_CHARACTERS = 100_000  # The longest config file that is accepted, in characters.


def load_config(group: str, name: str, *other_names: str, folder: str = "") -> dict[str, Any]:
    """Read a bundled config by its name, or a user's YAML file by its path.

    Args:
        group: The key that the user set, such as `budget`. Error messages name it.
        name: The name of a bundled config, or a path that ends in .yaml or .yml.
        *other_names: Further values of the key that are valid, such as `auto`. They only appear in error messages.
        folder: The folder under `experiments` that holds the bundled configs. The default is `group`.
    """
    if name.lower().endswith((".yaml", ".yml")):
        return read_config(name)
    if name not in (configs := bundled_configs(folder or group)):
        raise UserError(f"{unknown(group, name, [*other_names, *configs])} Or give a file, which ends in .yaml.")
    return read_config(configs[name])


def read_config(path: str | Path) -> dict[str, Any]:
    """Read a YAML file that holds a mapping. Raise `UserError` if it is unreadable, too long or malformed."""
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CONFIG_CHARACTERS + 1)
        if len(text) > MAX_CONFIG_CHARACTERS:
            raise UserError(f"{path} is longer than the limit of {MAX_CONFIG_CHARACTERS:,} characters")
        if not isinstance(yaml.compose(text, yaml.SafeLoader), yaml.MappingNode):
            raise UserError(f"{path} must hold lines of the form `key: value`")
        config: Any = OmegaConf.to_container(OmegaConf.create(text))
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"cannot read {path}: it is not UTF-8 text ({error})") from error
    except (yaml.YAMLError, OmegaConfBaseException, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    return config


def merged(values: dict[str, Any], overrides: dict[str, Any]) -> Any:
    """Merge `overrides` into `values` recursively, and return the result. A list is replaced as a whole."""
    return OmegaConf.to_container(OmegaConf.merge(values, overrides))


def with_changes(values: dict[str, Any], changes: Mapping[str, Any]) -> Any:
    """Return a budget's nested values with `changes` applied. Their keys are dotted, such as `rungs.0.steps`."""
    budget = OmegaConf.create(values)
    for key, value in changes.items():
        try:
            OmegaConf.update(budget, key, to_json(value) if key.endswith(".network") else value)
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(f"cannot set budget.{key}: {str(error).splitlines()[0]}") from error
    return OmegaConf.to_container(budget)


def flatten_keys(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Flatten nested dicts into (dotted key, value) pairs, so that `{"a": {"b": 1}}` yields `("a.b", 1)`."""
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from flatten_keys(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def read_keys_file(path: str) -> dict[str, Any]:
    """Read a command's keys from the file given as `config=FILE`, in which `a: {b: 1}` stands for `a.b=1`."""
    return dict(flatten_keys(read_config(path)))
