"""Reads, identifies and statically checks a program's text, without running it.

`sandbox.py` enforces the same bans again while the program runs.
"""

import ast
import hashlib
import os
import tokenize
import warnings
from pathlib import Path

from farl_jax.errors import UserError
from farl_jax.programs.contract import ProgramError

MAX_SOURCE = 100_000  # The most characters in a program.
# The modules that a program may import.
ALLOWED_MODULES = ("jax", "numpy", "math", "typing", "functools", "dataclasses", "collections", "__future__")

# The reasons that error messages give. Each table below maps a banned name to its reason.
_FILES = "programs may not touch files or processes"
_DYNAMIC = "programs may not run or inspect code at run time"
_HOST = "host callbacks and jax.debug cannot run in training; log a value as a term whose name starts with _"
WHILE_LOOP_REASON = "while_loop, and fori_loop with traced bounds, have no fixed cost; use scan or a static loop"
BANNED_BUILTINS = {
    **dict.fromkeys(["open", "input", "exit", "quit", "help", "breakpoint"], _FILES),
    **dict.fromkeys(["eval", "exec", "compile", "globals", "locals", "vars", "memoryview"], _DYNAMIC),
}
# These names are banned as members of any permitted module.
BANNED_MEMBERS = {
    **dict.fromkeys(
        "load save savez savez_compressed loadtxt savetxt genfromtxt fromfile fromregex memmap ctypeslib "  # noqa: SIM905
        "f2py testing test distutils profiler distributed compilation_cache DataSource npyio format".split(),
        _FILES,
    ),
    **dict.fromkeys(["ffi", "export", "extend", "pallas", "get_type_hints", "ForwardRef"], _DYNAMIC),
    **dict.fromkeys(["debug", "pure_callback", "io_callback", "host_callback", "buffer_callback"], _HOST),
    "config": "programs may not change JAX's settings",
    "while_loop": WHILE_LOOP_REASON,
}
# These names are banned as attributes of any object.
_BANNED_ATTRIBUTES = {
    **dict.fromkeys(["tofile", "dump", "ctypes"], _FILES),
    **dict.fromkeys(
        "gi_frame gi_code cr_frame ag_frame tb_frame f_back f_globals f_locals f_builtins _privileged".split(),  # noqa: SIM905
        _DYNAMIC,
    ),
}
_HARMLESS_DUNDERS = {"__init__", "__post_init__", "__call__", "__name__", "__doc__", "__slots__", "__all__"}


def program_id(source: str) -> str:
    """Return a hash of the exact text, as 12 hexadecimal digits."""
    return hashlib.sha256(source.encode(errors="replace")).hexdigest()[:12]


def semantic_id(source: str) -> str:
    """Return an id that ignores comments, docstrings and layout. Text that `parse` refuses gets its `program_id`."""
    try:
        tree = parse(source)
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
                del node.body[0]
        return program_id(ast.dump(tree))
    except (ProgramError, RecursionError):
        return program_id(source)


def read_source(path: str | os.PathLike[str]) -> str:
    """Return a program file's text, decoded as Python would decode it.

    Reading stops one character past `MAX_SOURCE`, which is enough for `parse` to refuse the program.
    """
    try:
        with tokenize.open(Path(path).expanduser()) as file:
            return file.read(MAX_SOURCE + 1)
    except OSError as error:
        raise UserError(f"cannot read the program {path}: {error.strerror}") from error
    except (SyntaxError, UnicodeDecodeError) as error:
        raise UserError(f"cannot read the program {path}: it is not UTF-8 text ({error})") from error


def attribute_ban(name: str) -> str | None:
    """Return the reason why programs may not use an attribute of this name, or None if they may."""
    if name.startswith("__") and name.endswith("__") and name not in _HARMLESS_DUNDERS:
        return _DYNAMIC
    return _BANNED_ATTRIBUTES.get(name)


def import_ban(module: str) -> str | None:
    """Return the reason why programs may not import this dotted name, or None if they may."""
    first, *rest = module.split(".")
    if first not in ALLOWED_MODULES:
        return f"a program may import only {', '.join(ALLOWED_MODULES)}"
    if any(part.startswith("_") for part in rest):
        return "it is private"
    return next((BANNED_MEMBERS[part] for part in rest if part in BANNED_MEMBERS), None)


def parse(source: str) -> ast.Module:
    """Return a program's syntax tree, without any `if __name__ == "__main__":` block.

    A `ProgramError` is raised if the text is too long, has a syntax error or uses a banned name.
    """
    if len(source) > MAX_SOURCE:
        raise ProgramError(f"the program is longer than the limit of {MAX_SOURCE:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except SyntaxError as error:
        raise ProgramError(f"syntax error: {error.msg}", error.lineno) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise ProgramError(f"syntax error: the text cannot be parsed ({error})") from None
    tree.body = [statement for node in tree.body for statement in (node.orelse if _is_main_guard(node) else [node])]  # type: ignore[attr-defined]
    nodes = list(ast.walk(tree))
    bound_names = {name for node in nodes if (name := _bound_name(node))}
    for node in sorted(nodes, key=lambda node: getattr(node, "lineno", 0)):
        if violation := _violation(node, bound_names):
            raise ProgramError(violation, getattr(node, "lineno", None))
    return tree


def _is_main_guard(node: ast.stmt) -> bool:
    if not (isinstance(node, ast.If) and isinstance(node.test, ast.Compare)):
        return False
    return ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")


def _bound_name(node: ast.AST) -> str | None:
    """Return the name that an assignment target, a parameter or a function definition binds, or None."""
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) | ast.FunctionDef(name=name):
            return name
    return None


def _violation(node: ast.AST, bound_names: set[str]) -> str | None:
    """Return an error message if the node uses a banned import, attribute or builtin, or else None.

    A builtin's name is allowed if it is in `bound_names`, because the program then defines that name itself.
    """
    bans: list[tuple[str, str | None]] = []
    match node:
        case ast.Import(names=names):
            bans = [(f"import {alias.name}", import_ban(alias.name)) for alias in names]
        case ast.ImportFrom(module=module, names=names, level=level):
            dotted = [f"{'.' * level}{module or ''}.{alias.name}" for alias in names]
            bans = [(f"import {name}", import_ban(name)) for name in dotted]
        case ast.Attribute(attr=name):
            bans = [(f".{name}", attribute_ban(name))]
        case ast.Name(id=name) if name.startswith("__"):
            bans = [(name, attribute_ban(name))]
        case ast.Name(id=name) if name not in bound_names:
            bans = [(name, BANNED_BUILTINS.get(name))]
    return next((f"`{what}` is not allowed: {why}" for what, why in bans if why), None)
