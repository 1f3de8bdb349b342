"""Ways to damage a run's files, for the tests of damaged folders."""

import shutil
import sqlite3
from pathlib import Path

import pytest

from farl_jax import UserError

FORMAT1 = Path(__file__).parent / "runs/format1"


def flip(path, at, bit=1):
    """Flip one bit, at a byte's index or in the last byte of the first occurrence of some bytes."""
    data = bytearray(path.read_bytes())
    data[data.index(at) + len(at) - 1 if isinstance(at, bytes) else at] ^= bit
    path.write_bytes(data)


DAMAGES = {
    "missing": lambda path: shutil.rmtree(path) if path.is_dir() else path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "flipped": lambda path: flip(path, path.stat().st_size // 2),
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def refused(folder, name, call):
    """Require that `call` names the file and a remedy and changes nothing in the folder, and return the message."""
    before = contents(folder)
    with pytest.raises(UserError, match=r"Restore it|Repeat the") as caught:
        call()
    assert str(folder / name) in str(caught.value)
    changed = {path for path, _ in contents(folder).items() ^ before.items()}
    assert not changed, changed
    return str(caught.value)


def overwrite_table(path, table):
    """Overwrite the first page of a ledger's table."""
    db = sqlite3.connect(path)
    ((page, size),) = db.execute(
        "SELECT rootpage, page_size FROM sqlite_master, pragma_page_size WHERE name = ?", [table]
    )
    db.close()
    with path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xa5" * size)
