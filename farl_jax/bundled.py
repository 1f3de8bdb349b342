"""Where the built-in tasks, reference programs and configs are."""

from pathlib import Path


def bundled(folder: str) -> Path:
    """The path of `envs`, `programs` or `experiments`, in a wheel or in a checkout."""
    package = Path(__file__).parent
    wheel = package / "_bundled"
    return (wheel if wheel.is_dir() else package.parent) / folder
