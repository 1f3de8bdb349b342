"""Tells installed libraries' files from the user's own. It imports no JAX, so Gymnasium's workers can use it."""

import functools
import site
import sysconfig
from pathlib import Path

_NOT_THE_USERS = tuple(
    Path(folder).resolve()
    for folder in (sysconfig.get_path("stdlib"), site.getusersitepackages(), Path(__file__).parent)
)


@functools.cache
def is_library(path: str) -> bool:
    """Tell whether a file or folder belongs to Python, to farl_jax or to a package that was installed as a copy.

    A package that was installed with `pip install -e` counts as the user's own.
    """
    resolved = Path(path).resolve()
    return bool({"site-packages", "dist-packages"} & set(resolved.parts)) or any(
        map(resolved.is_relative_to, _NOT_THE_USERS)
    )
