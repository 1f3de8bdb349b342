"""Locates the built-in tasks, reference programs and configs, both in an installed wheel and in a checkout."""

from pathlib import Path


def bundled(folder: str) -> Path:
    """Return the path of the bundled folder `envs`, `programs` or `experiments`."""
    package = Path(__file__).parent
    wheel = package / "_bundled"
    return (wheel if wheel.is_dir() else package.parent) / folder


def bundled_configs(folder: str) -> dict[str, Path]:
    """Return the paths of the YAML files in `experiments/FOLDER`, by name."""
    return {path.stem: path for path in sorted((bundled("experiments") / folder).glob("*.yaml"))}


def builtin_tasks() -> list[str]:
    """Return the names of the built-in tasks."""
    return sorted(path.stem for path in bundled("envs").glob("*.py"))


def builtin_benchmarks() -> dict[str, Path]:
    """Return the paths of the built-in benchmarks of composite tasks, which `evolve` runs, by name."""
    return {path.stem: path for path in sorted((bundled("envs") / "composite").glob("*.py"))}
