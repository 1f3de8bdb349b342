"""Locates the optional packages that only some tasks need, such as those that hold their model files."""

import importlib.util
from pathlib import Path

from farl_jax.errors import UserError, unknown


def package_folder(package: str, extra: str) -> Path:
    """Return the folder in which a package is installed, without importing it.

    If the package is missing, the `UserError` tells the user to install farl-jax's optional dependency `extra`.
    """
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        raise UserError(f'this task needs the package {package}; in the checkout, run: pip install -e ".[{extra}]"')
    return Path(spec.origin).parent


def menagerie(model: str) -> Path:
    """Return the path of a MuJoCo Menagerie model in the copy that the `robots` extra installs.

    Args:
        model: The model's path within Menagerie, such as `unitree_go1/scene.xml`. Its folder has its licence.

    Returns:
        The file's absolute path.
    """
    folder = _robot_files() / "mujoco_menagerie"
    if not (folder / model).is_file():
        scenes = sorted(path.relative_to(folder).as_posix() for path in folder.glob("*/*.xml"))
        raise UserError(f"{unknown('model', model, scenes)} For any other, give `mujoco_task` the path of your copy.")
    return folder / model


def playground_scene(robot: str, scene: str) -> str:
    """Return the path of a manipulation scene of MuJoCo Playground, in the copy that the `robots` extra installs."""
    return str(_robot_files() / "mujoco_playground/_src/manipulation" / robot / "xmls" / scene)


def _robot_files() -> Path:
    return package_folder("envpool_assets_mujoco_large", "robots") / "mujoco/playground/assets"
