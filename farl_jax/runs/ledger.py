"""The run's record, in SQLite. A wave enters whole or not at all, so a run resumes from the last one."""

import contextlib
import dataclasses
import json
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock
from pydantic import TypeAdapter

from farl_jax.designs.design import Design
from farl_jax.errors import UserError
from farl_jax.learners import stored_name
from farl_jax.programs.source import program_id
from farl_jax.runs.arrays import pack_arrays, unpack_arrays
from farl_jax.runs.entries import Call, Candidate, Clip, Entry, LaneEntry, Origin, Refusal
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.files import disk_errors
from farl_jax.runs.hypotheses import Hypothesis

FORMAT = 2  # The version of the ledger and of the files that hold a policy.
SUMMARY_FORMAT = 1  # The version of result.json, and of the summaries of comparisons and experiments.
FILENAME = "ledger.sqlite"
_LOCK = ".lock"
_TABLES = {
    "facts": "name TEXT PRIMARY KEY, value TEXT NOT NULL",
    "programs": "id TEXT PRIMARY KEY, source TEXT NOT NULL",
    "designs": """id TEXT PRIMARY KEY, observation TEXT NOT NULL, reward TEXT NOT NULL, learner TEXT NOT NULL,
        hyperparameters TEXT NOT NULL, weights TEXT NOT NULL, origin TEXT NOT NULL""",
    "aids": "design TEXT PRIMARY KEY, value TEXT NOT NULL",
    "sensing": "id INTEGER PRIMARY KEY, episodes BLOB",
    "waves": "wave INTEGER PRIMARY KEY, steps INTEGER NOT NULL, episodes BLOB",
    "entries": "wave INTEGER NOT NULL, design TEXT NOT NULL, lanes TEXT NOT NULL",
    "purposes": "wave INTEGER NOT NULL, design TEXT NOT NULL, purpose TEXT NOT NULL, PRIMARY KEY (wave, design)",
    "hypotheses": "wave INTEGER NOT NULL, id TEXT NOT NULL, record TEXT NOT NULL",
    "clips": "entry TEXT PRIMARY KEY, episode BLOB NOT NULL, physics TEXT NOT NULL, film BLOB",
    "refusals": "wave INTEGER NOT NULL, cause TEXT NOT NULL, source TEXT NOT NULL",
    "calls": """key TEXT PRIMARY KEY, model TEXT NOT NULL, prompt TEXT NOT NULL, reply TEXT NOT NULL,
        stop_reason TEXT NOT NULL, tokens INTEGER NOT NULL, usd REAL NOT NULL, usage TEXT NOT NULL""",
}
_LANES, _ORIGIN = TypeAdapter(list[LaneEntry]), TypeAdapter(Origin)


class Ledger:
    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self.folder = folder
        self._db = connection

    def metadata(self, name: str, default: Any = None) -> Any:
        """A JSON value kept under a name: the settings, the time spent, a held-out evaluation."""
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0]) if row else default

    def set_metadata(self, name: str, value: Any) -> None:
        with self._db:
            self._db.execute("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    def waves(self) -> list[int]:
        """Each finished wave's depth."""
        return [steps for (steps,) in self._db.execute("SELECT steps FROM waves ORDER BY wave")]

    def add_wave(
        self,
        steps: int,
        entries: Sequence[Entry],
        refusals: Sequence[Refusal],
        episodes: Episodes | None,
        banked: Sequence[Candidate] = (),
        hypotheses: Sequence[Hypothesis] = (),
    ) -> None:
        """`banked` are designs that were proposed but not trained; `hypotheses` are new, or newly tested."""
        wave = len(self.waves())
        with self._db:
            self._db.execute("INSERT INTO waves VALUES (?, ?, ?)", (wave, steps, _packed(episodes)))
            for entry in entries:
                self._add_design(entry.design, entry.origin)
                lanes = json.dumps([dataclasses.asdict(lane) for lane in entry.lanes])
                self._db.execute("INSERT INTO entries VALUES (?, ?, ?)", (wave, entry.design.id, lanes))
                self._db.execute("REPLACE INTO purposes VALUES (?, ?, ?)", (wave, entry.design.id, entry.purpose))
            for candidate in banked:
                self._add_design(*candidate)
            rows = [(wave, refusal.cause, refusal.source) for refusal in refusals]
            self._db.executemany("INSERT INTO refusals VALUES (?, ?, ?)", rows)
            rows = [(wave, hypothesis.id, json.dumps(hypothesis.to_json())) for hypothesis in hypotheses]
            self._db.executemany("INSERT INTO hypotheses VALUES (?, ?, ?)", rows)

    def _add_design(self, design: Design, origin: Origin) -> None:
        programs = [(program_id(source), source) for source in (design.observation, design.reward)]
        self._db.executemany("INSERT OR IGNORE INTO programs VALUES (?, ?)", programs)
        texts = map(json.dumps, (design.learner.hyperparameters(), design.weights, dataclasses.asdict(origin)))
        row = (design.id, programs[0][0], programs[1][0], stored_name(design.learner), *texts)
        self._db.execute("INSERT OR IGNORE INTO designs VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        if aids := design.aids():
            self._db.execute("INSERT OR IGNORE INTO aids VALUES (?, ?)", (design.id, json.dumps(aids)))

    def candidates(self) -> dict[str, Candidate]:
        """Every design, trained or only proposed, by id."""
        rows = self._db.execute(
            """SELECT d.id, o.source, r.source, d.learner, d.origin, d.hyperparameters, d.weights, ifnull(a.value, '{}')
            FROM designs d JOIN programs o ON o.id = d.observation JOIN programs r ON r.id = d.reward
            LEFT JOIN aids a ON a.design = d.id ORDER BY d.rowid"""
        )
        found = {}
        for name, observation, reward, learner, origin, *texts in rows:
            settings, weights, aids = map(json.loads, texts)
            data = {"observation": observation, "reward": reward, "learner": learner, "hyperparameters": settings}
            found[name] = Candidate(
                Design.from_json({**data, "weights": weights, **aids}), _ORIGIN.validate_json(origin)
            )
        return found

    def entries(self) -> list[Entry]:
        """Every design at every depth, in the order trained."""
        rows = self._db.execute(
            """SELECT wave, design, steps, lanes, ifnull(purpose, '')
            FROM entries JOIN waves USING (wave) LEFT JOIN purposes USING (wave, design) ORDER BY entries.rowid"""
        ).fetchall()
        candidates = self.candidates()
        return [
            Entry(wave, *candidates[design], steps, _LANES.validate_python(json.loads(lanes)), purpose)
            for wave, design, steps, lanes, purpose in rows
        ]

    def hypotheses(self) -> list[Hypothesis]:
        """Each hypothesis as it stands, from the longest unchanged to the latest."""
        rows = self._db.execute("SELECT record, max(rowid) AS latest FROM hypotheses GROUP BY id ORDER BY latest")
        return [Hypothesis.from_json(json.loads(record)) for record, _ in rows]

    def episodes(self, waves: int) -> list[Episodes]:
        """The episodes that the last `waves` waves recorded."""
        rows = self._db.execute(
            "SELECT episodes FROM waves WHERE episodes NOT NULL ORDER BY wave DESC LIMIT ?", (waves,)
        )
        return [_unpacked(packed) for (packed,) in rows]

    def sensed(self) -> Episodes | None:
        row = self._db.execute("SELECT episodes FROM sensing WHERE episodes NOT NULL").fetchone()
        return _unpacked(row[0]) if row else None

    def set_sensed(self, episodes: Episodes | None) -> None:
        with self._db:
            self._db.execute("REPLACE INTO sensing VALUES (0, ?)", (_packed(episodes),))

    def clip(self, entry: str) -> Clip | None:
        row = self._db.execute("SELECT episode, physics, film FROM clips WHERE entry = ?", (entry,)).fetchone()
        return Clip(_unpacked(row[0]), *row[1:]) if row else None

    def set_clip(self, entry: str, clip: Clip) -> None:
        with self._db:
            self._db.execute("REPLACE INTO clips VALUES (?, ?, ?, ?)", (entry, _packed(clip.episode), *clip[1:]))

    def refusals(self) -> list[Refusal]:
        return [Refusal(*row) for row in self._db.execute("SELECT cause, source FROM refusals ORDER BY rowid")]

    def call(self, key: str) -> Call | None:
        row = self._db.execute("SELECT * FROM calls WHERE key = ?", (key,)).fetchone()
        return _call(row) if row else None

    def calls(self) -> dict[str, Call]:
        return {row[0]: _call(row) for row in self._db.execute("SELECT * FROM calls ORDER BY rowid")}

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
    with lock, disk_errors(folder), contextlib.closing(sqlite3.connect(path)) as connection:
        _prepare(connection, path)
        yield Ledger(folder, connection)


@contextlib.contextmanager
def read_ledger(folder: Path) -> Iterator[Ledger]:
    """A copy in memory of a run's ledger, which may be read-only or still at work."""
    path = folder / FILENAME
    if not path.is_file():
        raise UserError(f"there is no run in {folder}: it holds no {FILENAME}")
    with contextlib.closing(sqlite3.connect(":memory:")) as copy:
        try:
            with contextlib.closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as stored:
                stored.backup(copy)
        except sqlite3.DatabaseError as error:
            raise UserError(f"cannot read {path} as a ledger: {error}") from error
        _prepare(copy, path)
        yield Ledger(folder, copy)


@contextlib.contextmanager
def scratch_ledger(folder: Path) -> Iterator[Ledger]:
    """An empty ledger in memory, for calls to an LLM that belong to no run."""
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        _prepare(connection, folder)
        yield Ledger(folder, connection)


def _call(row: Sequence[Any]) -> Call:
    return Call(*row[1:-1], json.loads(row[-1]))  # type: ignore[call-arg]


def _prepare(connection: sqlite3.Connection, path: Path) -> None:
    """A table that a ledger lacks is an empty one."""
    try:
        check_format(connection.execute("PRAGMA user_version").fetchone()[0], path)
    except sqlite3.DatabaseError as error:
        raise UserError(f"{path} is not a ledger: {error}") from error
    tables = "".join(f"CREATE TABLE IF NOT EXISTS {name} ({columns});" for name, columns in _TABLES.items())
    connection.executescript(f"BEGIN; {tables} PRAGMA user_version = {FORMAT}; COMMIT;")


def _packed(episodes: Episodes | None) -> bytes | None:
    return None if episodes is None else pack_arrays(vars(episodes), compress=True)


def _unpacked(packed: bytes) -> Episodes:
    return Episodes(**unpack_arrays(packed))


def check_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise UserError(f"{path} has run format {version}, and this release reads up to {FORMAT}; upgrade farl-jax")
