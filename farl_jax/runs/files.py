"""Writes a run's files safely, given that the disk may fill up and the process may be killed."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from farl_jax.errors import RunError

# A full disk is recognised by these words in an error's message. The last two are SQLite's.
_DISK_FULL_MESSAGES = (*map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)), "disk is full", "disk I/O error")


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file through a temporary one, so that it appears complete or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def disk_errors(folder: Path) -> Iterator[None]:
    """Turn any error that reports a full disk into a `RunError` that tells the user how to resume."""
    try:
        yield
    except RunError:
        raise
    except Exception as error:
        if not (cause := next((message for message in _DISK_FULL_MESSAGES if message in str(error)), None)):
            raise
        raise RunError(
            f"cannot write in {folder}: {cause}. What was saved is kept: free some space or move the folder, "
            "and run the same command again."
        ) from error
