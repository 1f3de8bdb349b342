"""Notices that a stored file is missing or damaged, and tells the user what can still be done.

A text file has no checksum of its own, so a folder lists its text files' in a file that `sha256sum -c` can check.
"""

import contextlib
import hashlib
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from farl_jax.errors import UserError
from farl_jax.runs.files import write_atomically

CHECKSUMS = "checksums.sha256"
RESTORE = "Restore it from a copy, or start again with another `out`."
REBUILD_CHAMPION = "Restore it from a copy, or repeat the command of its run, which writes the champion again."
# The errors that a stored value causes if it is not of the form in which it was written.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


class DamageError(UserError):
    """A stored file is missing or damaged.

    Args:
        path: The file.
        cause: What is wrong with it, as a clause such as "it is empty".
        remedy: What the user can do, in whole sentences.
    """

    def __init__(self, path: Path, cause: str, remedy: str) -> None:
        super().__init__(path, cause, remedy)
        self.path, self.cause, self.remedy = path, cause, remedy

    def __str__(self) -> str:
        return f"cannot read {self.path}: {self.cause}. {self.remedy}"


@contextlib.contextmanager
def reading(path: Path, remedy: str = RESTORE) -> Iterator[None]:
    """Turn a failure to read or decode a file into a `DamageError`.

    Args:
        path: The file that the block reads.
        remedy: What the user can do. It replaces the remedy of a `DamageError` from within the block.
    """
    try:
        yield
    except DamageError as error:
        raise DamageError(error.path, error.cause, remedy) from error
    except (UserError, MemoryError, ImportError):
        raise
    except Exception as error:  # zipfile, msgpack and Orbax raise errors of many types for a damaged file.
        raise DamageError(path, cause_of(error) if path.exists() else "it is missing", remedy) from error


def cause_of(error: Exception) -> str:
    """Return a short clause that says what an error in reading a file means."""
    if isinstance(error, OSError) and error.strerror and not isinstance(error, FileNotFoundError):
        return error.strerror
    detail = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:160]
    return f"it is damaged ({detail or type(error).__name__})"


def run_remedy(run: Path) -> str:
    """Return the remedy for a file that the run in the folder `run` cannot do without."""
    if not (champion := run / "champion").is_dir():
        return RESTORE
    return f"{RESTORE} {champion} does not need it, and can still be given to `load_policy` or as `design=`."


def set_aside(path: Path) -> None:
    """Rename a damaged file or folder to NAME.damaged-N, so that writing it again overwrites nothing."""
    names = (path.with_name(f"{path.name}.damaged-{n}") for n in itertools.count(1))
    path.rename(next(name for name in names if not name.exists()))


def write_with_checksum(folder: Path, name: str, content: bytes) -> None:
    """Write the file at the relative path `name` in `folder`, and list its checksum."""
    checksums = listed_checksums(folder)
    if checksums.pop(name, None):  # A kill between the writes below must not leave the old checksum with the new file.
        _write_checksums(folder, checksums)
    write_atomically(folder / name, content)
    add_checksums(folder, name)


def add_checksums(folder: Path, *names: str) -> None:
    """List the checksums of the files at the relative paths `names` in `folder`."""
    _write_checksums(folder, listed_checksums(folder) | {name: _checksum(folder / name) for name in names})


def listed_checksums(folder: Path) -> dict[str, str]:
    """Return the checksums that a folder lists, by relative path. A line that cannot be read is left out."""
    with contextlib.suppress(OSError):
        text = (folder / CHECKSUMS).read_text(encoding="ascii", errors="replace")
        return {name: checksum for checksum, name in re.findall(r"^([0-9a-f]{64})  ([\w./]+)$", text, re.MULTILINE)}
    return {}


def verify_checksum(folder: Path, name: str, remedy: str) -> None:
    """Raise `DamageError` with the `remedy` if `folder` lists a checksum for the file `name`, and the file differs."""
    if listed := listed_checksums(folder).get(name):
        with reading(folder / name, remedy):
            checksum = _checksum(folder / name)
        if checksum != listed:
            remedy += f" If you changed it on purpose, delete its line in {folder / CHECKSUMS}."
            raise DamageError(folder / name, "it is damaged or was edited (its checksum differs)", remedy)


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _write_checksums(folder: Path, checksums: dict[str, str]) -> None:
    write_atomically(folder / CHECKSUMS, "".join(f"{value}  {name}\n" for name, value in checksums.items()).encode())
