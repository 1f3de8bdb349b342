"""Lets the user's files import the modules beside them and in the working folder, as those modules are on disk now.

Python imports a module once and knows it only by its name. Left to that, a second load would miss an edit, and two
projects that each have a `constants.py` would share the first one.
"""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import pkgutil
import struct
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType

import mujoco

from farl_jax.library_files import is_library
from farl_jax.tasks.sources import file_digest, imported_modules, user_file

_ADDED_FOLDERS: list[str] = []  # These entries of `sys.path` were added by loads.
_LOCAL_FILES: set[Path] = set()  # These modules were imported by loads, from those folders or the working folder.
_DIGESTS: dict[Path, str] = {}  # This has each module's digest at the last load that used it.
# For each file that was loaded, this has the modules that it imported by a name that is not in its source.
_COMPUTED_NAMES: dict[tuple[Path | None, tuple[str, ...]], list[str]] = {}


@contextlib.contextmanager
def user_modules(file: Path | None, names: Sequence[str] = ()) -> Iterator[dict[str, str]]:
    """Prepare the import system for running a user's file, and record which of the user's modules it uses.

    A module beside the file or in the working folder runs again on every load, as the file does, because it may read a
    model or data. A module from elsewhere, or one that the caller has imported itself, runs again only after an edit.
    The folders stay on `sys.path` afterwards, for imports inside functions and in subprocesses.

    Args:
        file: The file that the block runs, or None.
        names: Further modules that the block uses.

    Yields:
        A dict that has the digest of each of those modules, by name, once the block has ended.
    """
    key, earlier_folders = (file, tuple(names)), list((Counter(_ADDED_FOLDERS) & Counter(sys.path)).elements())
    for folder in earlier_folders:
        sys.path.remove(folder)
    callers_path, own_folder = Counter(sys.path), file.parent if file else Path.cwd()
    importlib.invalidate_caches()
    mujoco.mj_clearCache(mujoco.mj_getCache())  # MuJoCo keeps a mesh for as long as its file's time is the same.
    _add_to_path(own_folder)
    edited = {path for path, digest in _DIGESTS.items() if file_digest(path) != digest}
    _forget_edited(edited, (name for name in list(sys.modules) if _file_of(name) in _DIGESTS))
    set_aside = _remove_modules(_local_modules() | _modules_hiding(own_folder))
    callers = {name: path for name, path in imported_modules(file, names).items() if name in sys.modules}
    _forget_edited(set(filter(_is_newer_than_bytecode, set(callers.values()) - set(_DIGESTS))), callers)
    present, digests = set(sys.modules), dict[str, str]()
    try:
        with warnings.catch_warnings():  # A module that runs again registers its Gymnasium ids again.
            warnings.filterwarnings("ignore", ".*Overriding environment")
            yield digests
    finally:
        _ADDED_FOLDERS[:] = (Counter(sys.path) - callers_path).elements()
        # A module whose name is computed cannot be found in the source, but it shows when it is first imported.
        new = [name for name in list(sys.modules) if name not in present and _file_of(name)]
        used = imported_modules(file, [*names, *new, *present.intersection(_COMPUTED_NAMES.get(key, ()))])
        _COMPUTED_NAMES[key] = list(used.keys() - imported_modules(file, names).keys())
        local_folders = {Path(str(folder)).resolve() for folder in (own_folder, ".", *_ADDED_FOLDERS)}
        for name, path in used.items():
            digests[name] = _DIGESTS[path] = file_digest(path)
            if name not in present and _import_root(name, path) in local_folders:
                _LOCAL_FILES.add(path)
        # Tasks that were loaded earlier may still need their folders and modules.
        taken = {_top_level(name) for name in (*used, *sys.modules)}
        sys.modules.update({name: module for name, module in set_aside.items() if _top_level(name) not in taken})
        missing = [folder for folder in dict.fromkeys(earlier_folders) if folder not in sys.path]
        sys.path += missing
        _ADDED_FOLDERS.extend(missing)


def _add_to_path(folder: Path) -> None:
    """Put a folder first on `sys.path`, and the working folder last.

    The folder goes last too if it would hide a library, as a task file that is named `brax.py` would.
    """
    libraries = [entry for entry in sys.path if is_library(entry)]

    def is_library_name(name: str) -> bool:
        spec = importlib.machinery.PathFinder.find_spec(name, libraries)
        return name in sys.stdlib_module_names or name == "farl_jax" or bool(spec and spec.origin)

    first = not any(is_library_name(module.name) for module in pkgutil.iter_modules([str(folder)]))
    sys.path.insert(0 if first else len(sys.path), str(folder))
    if folder != Path.cwd():
        sys.path.append(str(Path.cwd()))


def _local_modules() -> set[str]:
    """Return the top-level names of the modules that earlier loads imported from their own folders.

    A package is left out if the caller imported it first, and a load only added one of its modules.
    """
    top_level = {_top_level(name) for name in list(sys.modules) if _file_of(name) in _LOCAL_FILES}
    return {name for name in top_level if _file_of(name) in (None, *_LOCAL_FILES)}


def _modules_hiding(folder: Path) -> set[str]:
    """Return the names in a folder under which the process has imported another of the user's modules."""
    names = {module.name for module in pkgutil.iter_modules([str(folder)])} - {"__main__"}
    return {name for name in names if (path := _file_of(name)) and _import_root(name, path) != folder}


def _remove_modules(top_level: set[str]) -> dict[str, ModuleType]:
    """Take modules out of `sys.modules`, with all the modules within them, and return them."""
    return {name: sys.modules.pop(name) for name in list(sys.modules) if _top_level(name) in top_level}


def _forget_edited(edited: set[Path], candidates: Iterable[str]) -> None:
    """Have edited modules imported again, with those of `candidates` that import them and so may hold old values."""
    if not edited:
        return
    _remove_modules({_top_level(name) for name in candidates if edited & set(imported_modules(None, [name]).values())})
    for path in edited:
        _DIGESTS.pop(path, None)
        with contextlib.suppress(OSError):  # Python's check of bytecode misses a same-size edit within one second.
            Path(importlib.util.cache_from_source(str(path))).unlink()


def _is_newer_than_bytecode(path: Path) -> bool:
    """Tell whether a file has changed since Python last imported it, by the header of its bytecode (PEP 552)."""
    try:
        flags, *stamp = struct.unpack_from("<4x3I", Path(importlib.util.cache_from_source(str(path))).read_bytes())
        return flags == 0 and stamp != [int(path.stat().st_mtime) % 2**32, path.stat().st_size]
    except (OSError, struct.error):
        return False


def _file_of(name: str) -> Path | None:
    """Return the file of an imported module if it is the user's own."""
    module = sys.modules.get(name)
    # Reading an attribute in the usual way would make a lazily loaded module run.
    spec = object.__getattribute__(module, "__dict__").get("__spec__") if issubclass(type(module), ModuleType) else None
    return None if name in ("__main__", "__mp_main__") else user_file(spec)


def _import_root(name: str, path: Path) -> Path:
    """Return the entry of `sys.path` under which a module's file was found."""
    depth = name.count(".") + (path.name == "__init__.py")
    return path.parents[min(depth, len(path.parents) - 1)].resolve()


def _top_level(name: str) -> str:
    return name.partition(".")[0]
