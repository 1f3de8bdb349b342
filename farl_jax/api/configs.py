"""YAML files: the bundled budgets and methods, and a user's own."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from farl_jax.bundled import bundled_configs
from farl_jax.errors import UserError, unknown
from farl_jax.references import to_json

MOST_CONFIG = 100_000  # characters


def config_of(group: str, name: str, *others: str, folder: str = "") -> dict[str, Any]:
    """A config of `experiments/FOLDER` by its name, or a file by its path. `others` are valid names too."""
    if name.lower().endswith((".yaml", ".yml")):
        return read_config(name)
    if name not in (configs := bundled_configs(folder or group)):
        raise UserError(f"{unknown(group, name, [*others, *configs])} Or give a file, which ends in .yaml.")
    return read_config(configs[name])


def read_config(path: str | Path) -> dict[str, Any]:
    try:
        with Path(path).expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(MOST_CONFIG + 1)
        if len(text) > MOST_CONFIG:
            raise UserError(f"{path} is longer than the limit of {MOST_CONFIG:,} characters")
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


def merged(values: dict[str, Any], other: dict[str, Any]) -> Any:
    """Return nested values with those of `other` in their place. A list is replaced whole."""
    return OmegaConf.to_container(OmegaConf.merge(values, other))


def with_changes(values: dict[str, Any], changes: Mapping[str, Any]) -> Any:
    """Return a budget's nested values with changes by dotted key, such as `rungs.0.steps`."""
    budget = OmegaConf.create(values)
    for key, value in changes.items():
        try:
            OmegaConf.update(budget, key, to_json(value) if key.endswith(".network") else value)
        except (ValueError, LookupError, TypeError) as error:
            raise UserError(f"cannot set budget.{key}: {str(error).splitlines()[0]}") from error
    return OmegaConf.to_container(budget)


def dotted(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def keys_in(path: str) -> dict[str, Any]:
    """A command's keys from `config=FILE`, where `a: {b: 1}` stands for `a.b=1`."""
    return dict(dotted(read_config(path)))
