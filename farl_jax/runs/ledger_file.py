"""Opens, locks and copies the SQLite file of a ledger, and reports damage to it. `ledger.py` handles its rows."""

import contextlib
import sqlite3
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import filelock

from farl_jax.errors import UserError
from farl_jax.runs.damage import MALFORMED, DamageError, cause_of, run_remedy
from farl_jax.runs.files import disk_errors
from farl_jax.runs.ledger_tables import create_tables, keep_checksums, stored_tables

FORMAT = 2  # The version of the ledger and of the files that hold a policy.
FILENAME = "ledger.sqlite"
_LOCK = ".lock"
# What a run writes only once it has a ledger. A new run must not start over any of these.
_OUTPUTS = ("result.json", "champion", "policies", "states/wave*", "adapters/round*")
# SQLite's errors that mean damage, as opposed to a lock, a permission or a full disk. Python's own have no name.
_DAMAGE_ERRORS = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR", "SQLITE_TOOBIG", "SQLITE_CONSTRAINT")


@contextlib.contextmanager
def locked_database(folder: Path) -> Iterator[sqlite3.Connection]:
    """Lock a run's folder against other processes, and yield a connection to its ledger, which may be new."""
    path = folder / FILENAME
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            refuse_outputs(folder, "missing")
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"another process is running in {folder}") from None
    except OSError as error:
        raise UserError(f"cannot use {folder} as `out`: {error.strerror}") from error
    with lock, disk_errors(folder), contextlib.closing(_connect(path, "rwc")) as connection:
        yield connection


@contextlib.contextmanager
def read_only_copy(folder: Path) -> Iterator[sqlite3.Connection]:
    """Yield an in-memory copy of a run's ledger, without locking or writing to its folder."""
    path = folder / FILENAME
    if not path.is_file():
        refuse_outputs(folder, "missing")
        raise UserError(f"there is no run in {folder}: it holds no {FILENAME}")
    with contextlib.ExitStack() as stack:
        try:
            with contextlib.closing(_connect(path, "ro")) as stored:
                copy = stack.enter_context(checked_copy(stored, folder))
        except sqlite3.DatabaseError as error:
            raise UserError(f"cannot read {path} as a ledger: {error}") from error
        yield copy


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    try:
        return sqlite3.connect(f"{path.resolve().as_uri()}?mode={mode}", uri=True)
    except sqlite3.OperationalError as error:
        raise UserError(f"cannot open {path}: {error}") from error


@contextlib.contextmanager
def checked_copy(stored: sqlite3.Connection, folder: Path) -> Iterator[sqlite3.Connection]:
    """Yield an in-memory copy of the folder's ledger, unless it is cut off, emptied or of a newer format."""
    path = folder / FILENAME
    with contextlib.closing(sqlite3.connect(":memory:")) as copy:
        with damage_errors(folder):
            stored.backup(copy)
            check_format(copy.execute("PRAGMA user_version").fetchone()[0], path)
            if not stored_tables(copy):
                refuse_outputs(folder, "empty")
            elif path.stat().st_size % copy.execute("PRAGMA page_size").fetchone()[0]:
                raise ValueError("it ends in the middle of a page")  # SQLite would read the rest as zeros.
            prepare_tables(copy, writable=False)
        yield copy


def refuse_outputs(folder: Path, state: str, patterns: Sequence[str] = _OUTPUTS) -> None:
    """Raise `DamageError` if the folder holds a run's outputs, although its ledger is in this `state`."""
    if output := next((path for pattern in patterns for path in folder.glob(pattern)), None):
        cause = f"it is {state}, although the folder holds {output.relative_to(folder)}"
        raise DamageError(folder / FILENAME, cause, run_remedy(folder))


@contextlib.contextmanager
def damage_errors(folder: Path) -> Iterator[None]:
    """Turn a failure to read or decode the folder's ledger into a `UserError` that names it."""
    try:
        yield
    except UserError:
        raise
    except (sqlite3.DatabaseError, zipfile.BadZipFile, *MALFORMED) as error:
        if not getattr(error, "sqlite_errorname", _DAMAGE_ERRORS[0]).startswith(_DAMAGE_ERRORS):
            raise
        raise DamageError(folder / FILENAME, cause_of(error), run_remedy(folder)) from error


def prepare_tables(connection: sqlite3.Connection, writable: bool) -> None:
    """Create any missing tables. A ledger that will be written also gets checksums, and the current format."""
    connection.execute("PRAGMA temp_store = MEMORY")
    with connection:
        connection.execute("BEGIN")
        create_tables(connection)
        if writable:
            keep_checksums(connection)
            if connection.execute("PRAGMA user_version").fetchone()[0] != FORMAT:
                connection.execute(f"PRAGMA user_version = {FORMAT}")


def check_format(version: int, path: Path, newest: int = FORMAT) -> None:
    """Raise `UserError` if the file at `path` has a format `version` later than the `newest`."""
    if version > newest:
        raise UserError(f"{path} has run format {version}, and this release reads up to {newest}; upgrade farl-jax")
