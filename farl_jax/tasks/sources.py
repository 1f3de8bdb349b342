"""Reads the user's Python files, tells them from installed libraries, and finds the modules that they import."""

import ast
import hashlib
import importlib.machinery
import importlib.util
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from farl_jax.errors import UserError
from farl_jax.library_files import is_library

# Text that names a module for Gymnasium to import: `gymnasium:module:Id`, `module:Id` or `module:Class`.
_MODULE_REFERENCE = re.compile(r"(?:gymnasium:)?(\w+(?:\.\w+)*):[\w./-]+")


class Source(NamedTuple):
    """A Python file's resolved path, and the digest of its content when it was read."""

    path: Path
    digest: str


def source_of(path: Path, what: str) -> Source:
    """Read a Python file and return its `Source`. `what` names the kind of file in error messages."""
    if not path.is_file():
        raise UserError(f"there is no {what} file {path}")
    try:  # Decoding the file as Python does makes the digest independent of line endings and a byte-order mark.
        return Source(path.resolve(), digest_of(importlib.util.decode_source(path.read_bytes()).encode()))
    except OSError as error:
        raise UserError(f"cannot read the {what} file {path}: {error.strerror}") from error
    except (SyntaxError, UnicodeDecodeError) as error:
        raise UserError(f"cannot read the {what} file {path}: it is not UTF-8 text ({error})") from error


def digest_of(content: bytes) -> str:
    """Return the first 12 hexadecimal digits of the content's SHA-256 hash."""
    return hashlib.sha256(content).hexdigest()[:12]


def file_digest(path: Path) -> str:
    """Return a digest of any file that is independent of line endings and a byte-order mark."""
    try:
        return digest_of(path.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n"))
    except OSError:
        return "unreadable"


def user_file(spec: Any) -> Path | None:
    """Return the file of a module's `spec` if it is Python source of the user's own, and otherwise None."""
    origin = getattr(spec, "origin", None)
    return Path(origin) if isinstance(origin, str) and origin.endswith(".py") and not is_library(origin) else None


def imported_modules(file: Path | None, names: Iterable[str] = ()) -> dict[str, Path]:
    """Find the user's own modules that a file may import, directly or through one another, without running any.

    Reading the source also finds the imports inside functions, and modules that the process has already imported.

    Args:
        file: A Python file, or None.
        names: Further modules to start from.

    Returns:
        The file of each module, by the module's name.
    """
    pending, specs = [*names, *(_imports_in(file, "") if file else ())], dict[str, Any]()
    while pending:
        parts = pending.pop().split(".")
        for length in range(1, len(parts) + 1):
            if (name := ".".join(parts[:length])) not in specs:
                specs[name] = _find_spec(name, specs)
                if path := user_file(specs[name]):
                    pending += _imports_in(path, specs[name].parent)
    return {name: path for name, spec in sorted(specs.items()) if (path := user_file(spec))}


def _find_spec(name: str, found: dict[str, Any]) -> Any:
    """Return a module's spec, or None. Unlike `importlib.util.find_spec`, this does not import its package."""
    package = name.rpartition(".")[0]
    if name in ("", "__main__"):
        return None
    try:
        if name in sys.modules or not package:
            return importlib.util.find_spec(name)
        folders = list(getattr(found[package], "submodule_search_locations", None) or ())
        # The name is given without its package, since a namespace package would look that up in `sys.modules`.
        spec = importlib.machinery.PathFinder.find_spec(name.rpartition(".")[2], folders)
    except (ImportError, ValueError):
        return None
    if spec:
        spec.name, locations = name, spec.submodule_search_locations
        spec.submodule_search_locations = None if locations is None else list(locations)
    return spec


def _imports_in(path: Path, package: str) -> Iterator[str]:
    """Yield every name in a file's source that may be a module that it imports."""
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):  # Running the file reports this.
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                yield from (alias.name for alias in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level) if level <= len(package.split(".")):
                base = package.rsplit(".", level - 1)[0] if level else ""
                yield from (".".join(filter(None, [base, module, alias.name])) for alias in aliases)
            case ast.Call(args=[ast.Constant(str(name)), *_]) if ast.unparse(node.func).endswith("import_module"):
                yield name
            case ast.Constant(str(text)) if reference := _MODULE_REFERENCE.fullmatch(text):
                yield reference[1]
