"""The ledger: a run's record, in SQLite. The host loop writes it, and methods and reports read it.

Each wave is stored in one transaction, so an interrupted run resumes after its last finished wave.
"""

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
# The columns of each table. `facts` holds the metadata, `aids` a design's exploration and relay, and `sensing` the
# episodes of FARL's explorer.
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
    """The record of one run: its designs, their results, the hypotheses and the LLM calls.

    Methods and callbacks are given the run's open ledger, and should only read it.

    Args:
        folder: The run's folder, which is also available as the attribute `folder`.
        connection: An open connection to the database.
    """

    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self.folder = folder
        self._db = connection

    def metadata(self, name: str, default: Any = None) -> Any:
        """Return a JSON value that the run has stored under a name.

        Args:
            name: The value's name, such as `settings`, `clock` (the time spent) or `held_out` (the held-out scores).
            default: What to return if nothing is stored under the name.

        Returns:
            The decoded value, or `default`.
        """
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
        return json.loads(row[0]) if row else default

    def set_metadata(self, name: str, value: Any) -> None:
        """Store a JSON value under a name, in place of any earlier one."""
        with self._db:
            self._db.execute("REPLACE INTO facts VALUES (?, ?)", (name, json.dumps(value)))

    def waves(self) -> list[int]:
        """Return the training steps per lane of each finished wave, in order."""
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
        """Store a finished wave in one transaction.

        Args:
            steps: The wave's training steps per lane.
            entries: The designs that it trained, with their results.
            refusals: The proposals that could not be used.
            episodes: The selection episodes that it recorded, if any.
            banked: The designs that were proposed but not trained.
            hypotheses: The hypotheses that are new or newly tested.
        """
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
        """Store a design and its programs. A design that is already stored keeps its first origin."""
        programs = [(program_id(source), source) for source in (design.observation, design.reward)]
        self._db.executemany("INSERT OR IGNORE INTO programs VALUES (?, ?)", programs)
        json_columns = map(json.dumps, (design.learner.hyperparameters(), design.weights, dataclasses.asdict(origin)))
        row = (design.id, programs[0][0], programs[1][0], stored_name(design.learner), *json_columns)
        self._db.execute("INSERT OR IGNORE INTO designs VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        if aids := design.exploration_and_relay():
            self._db.execute("INSERT OR IGNORE INTO aids VALUES (?, ?)", (design.id, json.dumps(aids)))

    def candidates(self) -> dict[str, Candidate]:
        """Return every design, trained or only proposed, with its origin. The keys are design ids, oldest first."""
        rows = self._db.execute(
            """SELECT d.id, o.source, r.source, d.learner, d.origin, d.hyperparameters, d.weights, ifnull(a.value, '{}')
            FROM designs d JOIN programs o ON o.id = d.observation JOIN programs r ON r.id = d.reward
            LEFT JOIN aids a ON a.design = d.id ORDER BY d.rowid"""
        )
        candidates = {}
        for design_id, observation, reward, learner, origin, *json_columns in rows:
            hyperparameters, weights, aids = map(json.loads, json_columns)
            data = {
                "observation": observation,
                "reward": reward,
                "learner": learner,
                "hyperparameters": hyperparameters,
            }
            candidates[design_id] = Candidate(
                Design.from_json({**data, "weights": weights, **aids}), _ORIGIN.validate_json(origin)
            )
        return candidates

    def entries(self) -> list[Entry]:
        """Return an entry for each design in each finished wave, in the order trained."""
        rows = self._db.execute(
            """SELECT wave, design, steps, lanes, ifnull(purpose, '')
            FROM entries JOIN waves USING (wave) LEFT JOIN purposes USING (wave, design) ORDER BY entries.rowid"""
        ).fetchall()
        candidates = self.candidates()
        return [
            Entry(wave, *candidates[design_id], steps, _LANES.validate_python(json.loads(lanes)), purpose)
            for wave, design_id, steps, lanes, purpose in rows
        ]

    def hypotheses(self) -> list[Hypothesis]:
        """Return the latest version of each hypothesis, with the most recently changed one last."""
        rows = self._db.execute("SELECT record, max(rowid) AS latest FROM hypotheses GROUP BY id ORDER BY latest")
        return [Hypothesis.from_json(json.loads(record)) for record, _ in rows]

    def episodes(self, waves: int) -> list[Episodes]:
        """Return the selection episodes that recent waves recorded.

        Args:
            waves: The most waves to return. Waves that recorded no episodes do not count.

        Returns:
            One `Episodes` per wave, newest first.
        """
        rows = self._db.execute(
            "SELECT episodes FROM waves WHERE episodes NOT NULL ORDER BY wave DESC LIMIT ?", (waves,)
        )
        return [_unpacked(packed) for (packed,) in rows]

    def sensing_episodes(self) -> Episodes | None:
        """Return the episodes of the explorer that FARL trains before its first wave, or None if there are none."""
        row = self._db.execute("SELECT episodes FROM sensing WHERE episodes NOT NULL").fetchone()
        return _unpacked(row[0]) if row else None

    def set_sensing_episodes(self, episodes: Episodes | None) -> None:
        """Store the episodes of FARL's explorer."""
        with self._db:
            self._db.execute("REPLACE INTO sensing VALUES (0, ?)", (_packed(episodes),))

    def clip(self, entry: str) -> Clip | None:
        """Return the held-out episode that the report shows for a champion.

        Args:
            entry: The `key` of the champion's entry.

        Returns:
            The clip, or None if that entry has none.
        """
        row = self._db.execute("SELECT episode, physics, film FROM clips WHERE entry = ?", (entry,)).fetchone()
        return Clip(_unpacked(row[0]), *row[1:]) if row else None

    def set_clip(self, entry: str, clip: Clip) -> None:
        """Store the held-out episode of the entry whose `key` is `entry`, in place of any earlier one."""
        with self._db:
            self._db.execute("REPLACE INTO clips VALUES (?, ?, ?, ?)", (entry, _packed(clip.episode), *clip[1:]))

    def refusals(self) -> list[Refusal]:
        """Return the refused proposals of all finished waves, oldest first."""
        return [Refusal(*row) for row in self._db.execute("SELECT cause, source FROM refusals ORDER BY rowid")]

    def call(self, key: str) -> Call | None:
        """Return one stored LLM call.

        Args:
            key: The key that identifies the request within the run.

        Returns:
            The call, or None if the request has not been answered.
        """
        row = self._db.execute("SELECT * FROM calls WHERE key = ?", (key,)).fetchone()
        return _call(row) if row else None

    def calls(self) -> dict[str, Call]:
        """Return every stored LLM call by its key, oldest first."""
        return {row[0]: _call(row) for row in self._db.execute("SELECT * FROM calls ORDER BY rowid")}

    def add_call(self, key: str, call: Call) -> None:
        """Store an LLM call at once, without waiting for its wave, so that a resumed run never pays for it again."""
        row = (key, *dataclasses.astuple(call)[:-1], json.dumps(call.usage))
        with self._db:
            self._db.execute("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def llm_cost(self) -> tuple[int, float]:
        """Return the total tokens and US dollars of the run's LLM calls."""
        tokens, usd = self._db.execute("SELECT total(tokens), total(usd) FROM calls").fetchone()
        return int(tokens), usd


@contextlib.contextmanager
def open_ledger(folder: Path) -> Iterator[Ledger]:
    """Open the ledger of a new or earlier run for writing, and lock its folder against other processes."""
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
    """Open an in-memory copy of a run's ledger. The folder may be read-only, and the run may be in progress."""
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
    """Open an empty in-memory ledger, for LLM calls that belong to no run."""
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        _prepare(connection, folder)
        yield Ledger(folder, connection)


def _call(row: Sequence[Any]) -> Call:
    """Convert a row of the `calls` table, whose first column is the key, to a `Call`."""
    return Call(*row[1:-1], json.loads(row[-1]))  # type: ignore[call-arg]


def _prepare(connection: sqlite3.Connection, path: Path) -> None:
    """Check the database's format, create any missing tables, and mark it with the current format."""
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


def check_format(version: int, path: Path, newest: int = FORMAT) -> None:
    """Raise `UserError` if the file at `path` has a format `version` later than the `newest`."""
    if version > newest:
        raise UserError(f"{path} has run format {version}, and this release reads up to {newest}; upgrade farl-jax")
