"""Where the built-in tasks, reference programs and configs are."""

from pathlib import Path


def bundled(folder: str) -> Path:
    """The path of `envs`, `programs` or `experiments`, in a wheel or in a checkout."""
    package = Path(__file__).parent
    wheel = package / "_bundled"
    return (wheel if wheel.is_dir() else package.parent) / folder


def bundled_configs(folder: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted((bundled("experiments") / folder).glob("*.yaml"))}


def builtin_tasks() -> list[str]:
    return sorted(path.stem for path in bundled("envs").glob("*.py"))


def builtin_benchmarks() -> dict[str, Path]:
    return {path.stem: path for path in sorted((bundled("envs") / "composite").glob("*.py"))}
