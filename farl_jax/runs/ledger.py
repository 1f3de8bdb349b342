"""The run's record, in SQLite. A wave enters whole or not at all, so a run resumes from the last one."""

import contextlib
import dataclasses
import io
import json
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from pydantic import TypeAdapter

from farl_jax.errors import UserError
from farl_jax.learners import make_learner
from farl_jax.population.design import Design
from farl_jax.programs.source import program_id
from farl_jax.runs.entries import Call, Entry, Episodes, LaneEntry, Origin, Refusal

FORMAT = 1
FILENAME = "ledger.sqlite"
_LOCK = ".lock"
_SCHEMA = f"""
BEGIN;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE programs (id TEXT PRIMARY KEY, source TEXT NOT NULL);
CREATE TABLE designs (
    id TEXT PRIMARY KEY, observation TEXT NOT NULL, reward TEXT NOT NULL, learner TEXT NOT NULL,
    hyperparameters TEXT NOT NULL, weights TEXT NOT NULL, origin TEXT NOT NULL);
CREATE TABLE waves (wave INTEGER PRIMARY KEY, steps INTEGER NOT NULL, episodes BLOB);
CREATE TABLE entries (wave INTEGER NOT NULL, design TEXT NOT NULL, lanes TEXT NOT NULL);
CREATE TABLE refusals (wave INTEGER NOT NULL, cause TEXT NOT NULL, source TEXT NOT NULL);
CREATE TABLE calls (
    key TEXT PRIMARY KEY, model TEXT NOT NULL, prompt TEXT NOT NULL, reply TEXT NOT NULL,
    stop_reason TEXT NOT NULL, tokens INTEGER NOT NULL, usd REAL NOT NULL, usage TEXT NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_LANES, _ORIGIN = TypeAdapter(list[LaneEntry]), TypeAdapter(Origin)


class Ledger:
    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self.folder = folder
        self._db = connection

    def fact(self, name: str, default: Any = None) -> Any:
        """A JSON value kept under a name: the settings, the time spent, a held-out evaluation."""
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0]) if row else default

    def set_fact(self, name: str, value: Any) -> None:
        with self._db:
            self._db.execute("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    def waves(self) -> list[int]:
        """Each finished wave's depth."""
        return [steps for (steps,) in self._db.execute("SELECT steps FROM waves ORDER BY wave")]

    def add_wave(
        self, steps: int, entries: Sequence[Entry], refusals: Sequence[Refusal], episodes: Episodes | None
    ) -> None:
        wave, packed = len(self.waves()), io.BytesIO()
        if episodes:
            np.savez_compressed(packed, **vars(episodes))
        with self._db:
            self._db.execute("INSERT INTO waves VALUES (?, ?, ?)", (wave, steps, packed.getvalue() or None))
            for entry in entries:
                self._add_design(entry.design, entry.origin)
                lanes = json.dumps([dataclasses.asdict(lane) for lane in entry.lanes])
                self._db.execute("INSERT INTO entries VALUES (?, ?, ?)", (wave, entry.design.id, lanes))
            rows = [(wave, refusal.cause, refusal.source) for refusal in refusals]
            self._db.executemany("INSERT INTO refusals VALUES (?, ?, ?)", rows)

    def _add_design(self, design: Design, origin: Origin) -> None:
        programs = [(program_id(source), source) for source in (design.observation, design.reward)]
        self._db.executemany("INSERT OR IGNORE INTO programs VALUES (?, ?)", programs)
        texts = map(json.dumps, (dataclasses.asdict(design.learner), design.weights, dataclasses.asdict(origin)))
        row = (design.id, programs[0][0], programs[1][0], design.learner.name, *texts)
        self._db.execute("INSERT OR IGNORE INTO designs VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def entries(self) -> list[Entry]:
        """Every design at every depth, in the order trained."""
        rows = self._db.execute(
            """SELECT e.wave, w.steps, o.source, r.source, d.learner, d.hyperparameters, d.weights, d.origin, e.lanes
            FROM entries e JOIN waves w ON w.wave = e.wave JOIN designs d ON d.id = e.design
            JOIN programs o ON o.id = d.observation JOIN programs r ON r.id = d.reward ORDER BY e.rowid"""
        )
        return [
            Entry(
                wave,
                Design(observation, reward, make_learner(learner, json.loads(settings)), json.loads(weights)),
                _ORIGIN.validate_json(origin),
                steps,
                _LANES.validate_python(json.loads(lanes)),
            )
            for wave, steps, observation, reward, learner, settings, weights, origin, lanes in rows
        ]

    def episodes(self, waves: int) -> list[Episodes]:
        """The episodes that the last `waves` waves recorded."""
        rows = self._db.execute(
            "SELECT episodes FROM waves WHERE episodes NOT NULL ORDER BY wave DESC LIMIT ?", (waves,)
        )
        return [Episodes(**np.load(io.BytesIO(packed))) for (packed,) in rows]

    def refusals(self) -> list[Refusal]:
        return [Refusal(*row) for row in self._db.execute("SELECT cause, source FROM refusals ORDER BY rowid")]

    def call(self, key: str) -> Call | None:
        row = self._db.execute("SELECT * FROM calls WHERE key = ?", (key,)).fetchone()
        return Call(*row[1:-1], json.loads(row[-1])) if row else None  # type: ignore[call-arg]

    def add_call(self, key: str, call: Call) -> None:
        """Kept at once, not with its wave: a reply that has been paid for is never bought again."""
        row = (key, *dataclasses.astuple(call)[:-1], json.dumps(call.usage))
        with self._db:
            self._db.execute("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def spent(self) -> tuple[int, float]:
        """Tokens and US dollars."""
        tokens, usd = self._db.execute("SELECT total(tokens), total(usd) FROM calls").fetchone()
        return int(tokens), usd


@contextlib.contextmanager
def open_ledger(folder: Path) -> Iterator[Ledger]:
    """The ledger of a new or earlier run, for this process alone."""
    path = folder / FILENAME
    try:
        folder.mkdir(parents=True, exist_ok=True)
        clashes = [name for name in ("result.json", "champion", "policies") if (folder / name).exists()]
        if clashes and not path.exists():
            raise UserError(f"{folder} holds {clashes[0]}, but no {FILENAME}; choose another `out`")
        lock = filelock.FileLock(folder / _LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"another process is running in {folder}") from None
    except OSError as error:
        raise UserError(f"cannot use {folder} as `out`: {error.strerror}") from error
    with lock, contextlib.closing(sqlite3.connect(path)) as connection:
        try:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
        except sqlite3.DatabaseError as error:
            raise UserError(f"{path} is not a ledger: {error}") from error
        if version == 0:
            connection.executescript(_SCHEMA)
        else:
            check_format(version, path)
        yield Ledger(folder, connection)


def check_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise UserError(f"{path} has run format {version}, and this release reads up to {FORMAT}; upgrade farl-jax")
