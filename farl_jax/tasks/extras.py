"""Locates the optional packages that only some tasks need, such as those that hold their model files."""

import importlib.util
from pathlib import Path

from farl_jax.errors import UserError


def package_folder(package: str, extra: str) -> Path:
    """Return the folder in which a package is installed, without importing it.

    If the package is missing, the `UserError` tells the user to install farl-jax's optional dependency `extra`.
    """
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise UserError(f'this task needs the package {package}; in the checkout, run: pip install -e ".[{extra}]"')
    return Path(spec.origin).parent
