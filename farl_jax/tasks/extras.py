"""Packages that only some tasks need."""

import importlib.util
from pathlib import Path

from farl_jax.errors import UserError


def package_folder(package: str, extra: str) -> Path:
    """Where a package is installed. It is not imported, which its model files do not need."""
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise UserError(f'this task needs the package {package}; in the checkout, run: pip install -e ".[{extra}]"')
    return Path(spec.origin).parent
