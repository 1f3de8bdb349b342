"""The ledger: a run's record, in SQLite. The host loop writes it, and methods and reports read it.

Each wave is stored in one transaction, so an interrupted run resumes after its last finished wave.
`ledger_tables.py` says what each table holds, and `ledger_file.py` opens the file.
"""

import contextlib
import dataclasses
import json
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from farl_jax.designs.design import Design
from farl_jax.learners import stored_name
from farl_jax.programs.source import program_id
from farl_jax.runs.arrays import pack_arrays, unpack_arrays
from farl_jax.runs.entries import FINAL, Call, Candidate, Clip, Entry, Origin, Refusal
from farl_jax.runs.episodes import Episodes
from farl_jax.runs.hypotheses import Hypothesis
from farl_jax.runs.ledger_file import (
    FILENAME,
    FORMAT,
    check_format,
    checked_copy,
    damage_errors,
    locked_database,
    prepare_tables,
    read_only_copy,
    refuse_outputs,
)
from farl_jax.runs.ledger_tables import (
    DATA_TABLES,
    LANES,
    ORIGIN,
    check_structure,
    check_table,
    design_rows,
)

__all__ = [
    "FILENAME",
    "FORMAT",
    "SUMMARY_FORMAT",
    "Ledger",
    "check_format",
    "open_ledger",
    "read_ledger",
    "scratch_ledger",
]

SUMMARY_FORMAT = 1  # The version of result.json, and of the summaries of comparisons and experiments.


class Ledger:
    """The record of one run: its designs, their results, the hypotheses and the LLM calls.

    Methods and callbacks are given the run's open ledger, and should only read it. Reading a damaged table raises a
    `UserError`.

    Args:
        folder: The run's folder, which is also available as the attribute `folder`.
        connection: An open connection to the database.
    """

    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self.folder = folder
        self._db = connection
        self._checked: set[str] = set()

    @contextlib.contextmanager
    def _reading(self, *tables: str) -> Iterator[None]:
        """Check the tables that a block reads, once each, and report a failure to decode them as damage."""
        with damage_errors(self.folder):
            for table in tables:
                if table not in self._checked:
                    check_table(self._db, table)
                    self._checked.add(table)
            yield

    def _check_everything(self) -> None:
        """Raise `DamageError` if any page, table or archive is damaged."""
        with self._reading(*DATA_TABLES):
            check_structure(self._db)
            query = (
                "SELECT episodes FROM waves UNION ALL SELECT episodes FROM sensing UNION ALL SELECT episode FROM clips"
            )
            for (packed,) in self._db.execute(query):
                if packed is not None:
                    _unpacked(packed)

    def metadata(self, name: str, default: Any = None) -> Any:
        """Return a JSON value that the run has stored under a name.

        Args:
            name: The value's name, such as `settings`, `clock` (the time spent) or `held_out` (the held-out scores).
            default: What to return if nothing is stored under the name.

        Returns:
            The decoded value, or `default`.
        """
        with self._reading("facts"):
            row = self._db.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()
            return json.loads(row[0]) if row else default

    def set_metadata(self, name: str, value: Any) -> None:
        """Store a JSON value under a name, in place of any earlier one."""
        row = (name, json.dumps(value))
        # An unchanged value is not written, so that a resume that is refused leaves the file as it was.
        if not self._db.execute("SELECT 1 FROM facts WHERE name = ? AND value = ?", row).fetchall():
            with self._db:
                self._db.execute("REPLACE INTO facts VALUES (?, ?)", row)

    def waves(self) -> list[int]:
        """Return the training steps per lane of each finished wave, in order."""
        with self._reading("waves"):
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
                self._db.execute("INSERT INTO entries VALUES (?, ?, ?)", (wave, entry.design.id, _lanes_json(entry)))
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
        with self._reading("programs", "aids", "designs"):
            return {
                design_id: Candidate(Design.from_json(data), ORIGIN.validate_json(origin))
                for design_id, data, origin in design_rows(self._db)
            }

    def entries(self) -> list[Entry]:
        """Return an entry for each design in each finished wave, in the order trained."""
        candidates = self.candidates()
        with self._reading("waves", "entries", "purposes"):
            rows = self._db.execute(
                """SELECT wave, design, steps, lanes, ifnull(purpose, '')
                FROM entries JOIN waves USING (wave) LEFT JOIN purposes USING (wave, design) ORDER BY entries.rowid"""
            )
            return [
                Entry(wave, *candidates[design_id], steps, LANES.validate_python(json.loads(lanes)), purpose)
                for wave, design_id, steps, lanes, purpose in rows
            ]

    def add_final(self, entry: Entry) -> None:
        """Store the final training of a design that a wave has trained."""
        row = (entry.wave, entry.design.id, entry.steps, _lanes_json(entry))
        with self._db:
            self._db.execute("INSERT INTO finals VALUES (?, ?, ?, ?)", row)

    def finals(self) -> list[Entry]:
        """Return the final trainings, oldest first. They are not waves, so `waves` and `entries` leave them out."""
        with self._reading("finals"):
            rows = self._db.execute("SELECT * FROM finals ORDER BY rowid").fetchall()
            candidates = self.candidates() if rows else {}
            return [
                Entry(waves, *candidates[design_id], steps, LANES.validate_python(json.loads(lanes)), FINAL, True)
                for waves, design_id, steps, lanes in rows
            ]

    def trainings(self) -> list[Entry]:
        """Return everything that the run has trained, in order: the `entries` and the `finals`."""
        return sorted([*self.finals(), *self.entries()], key=lambda entry: entry.wave)

    def hypotheses(self) -> list[Hypothesis]:
        """Return the latest version of each hypothesis, with the most recently changed one last."""
        with self._reading("hypotheses"):
            rows = self._db.execute("SELECT record, max(rowid) AS latest FROM hypotheses GROUP BY id ORDER BY latest")
            return [Hypothesis.from_json(json.loads(record)) for record, _ in rows]

    def episodes(self, waves: int) -> list[Episodes]:
        """Return the selection episodes that recent waves recorded.

        Args:
            waves: The most waves to return. Waves that recorded no episodes do not count.

        Returns:
            One `Episodes` per wave, newest first.
        """
        with self._reading("waves"):
            rows = self._db.execute(
                "SELECT episodes FROM waves WHERE episodes NOT NULL ORDER BY wave DESC LIMIT ?", (waves,)
            )
            return [_unpacked(packed) for (packed,) in rows]

    def sensing_episodes(self) -> Episodes | None:
        """Return the episodes of the explorer that FARL trains before its first wave, or None if there are none."""
        with self._reading("sensing"):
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
        with self._reading("clips"):
            row = self._db.execute("SELECT episode, physics, film FROM clips WHERE entry = ?", (entry,)).fetchone()
            return Clip(_unpacked(row[0]), *row[1:]) if row else None

    def set_clip(self, entry: str, clip: Clip) -> None:
        """Store the held-out episode of the entry whose `key` is `entry`, in place of any earlier one."""
        with self._db:
            self._db.execute("REPLACE INTO clips VALUES (?, ?, ?, ?)", (entry, _packed(clip.episode), *clip[1:]))

    def refusals(self) -> list[Refusal]:
        """Return the refused proposals of all finished waves, oldest first."""
        with self._reading("refusals"):
            return [Refusal(*row) for row in self._db.execute("SELECT cause, source FROM refusals ORDER BY rowid")]

    def call(self, key: str) -> Call | None:
        """Return one stored LLM call.

        Args:
            key: The key that identifies the request within the run.

        Returns:
            The call, or None if the request has not been answered.
        """
        with self._reading("calls"):
            row = self._db.execute("SELECT * FROM calls WHERE key = ?", (key,)).fetchone()
            return _call(row) if row else None

    def calls(self) -> dict[str, Call]:
        """Return every stored LLM call by its key, oldest first."""
        with self._reading("calls"):
            return {row[0]: _call(row) for row in self._db.execute("SELECT * FROM calls ORDER BY rowid")}

    def add_call(self, key: str, call: Call) -> None:
        """Store an LLM call at once, without waiting for its wave, so that a resumed run never pays for it again."""
        row = (key, *dataclasses.astuple(call)[:-1], json.dumps(call.usage))
        with self._db:
            self._db.execute("INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def llm_cost(self) -> tuple[int, float]:
        """Return the total tokens and US dollars of the run's LLM calls."""
        with self._reading("calls"):
            tokens, usd = self._db.execute("SELECT total(tokens), total(usd) FROM calls").fetchone()
        return int(tokens), usd


@contextlib.contextmanager
def open_ledger(folder: Path) -> Iterator[Ledger]:
    """Open the ledger of a new or earlier run for writing, and lock its folder against other processes.

    A ledger with any damage is refused before anything is written.
    """
    with locked_database(folder) as connection:
        with checked_copy(connection, folder) as copy:
            (ledger := Ledger(folder, copy))._check_everything()
            if not ledger.waves():
                refuse_outputs(folder, "without any wave", ["champion/design.json"])
        with damage_errors(folder):
            prepare_tables(connection, writable=True)
        yield Ledger(folder, connection)


@contextlib.contextmanager
def read_ledger(folder: Path) -> Iterator[Ledger]:
    """Open an in-memory copy of a run's ledger. The folder may be read-only, and the run may be in progress.

    Each table is checked when it is first read, so the intact tables of a damaged ledger can still be used.
    """
    with read_only_copy(folder) as copy:
        yield Ledger(folder, copy)


@contextlib.contextmanager
def scratch_ledger(folder: Path) -> Iterator[Ledger]:
    """Open an empty in-memory ledger, for LLM calls that belong to no run."""
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        prepare_tables(connection, writable=True)
        yield Ledger(folder, connection)


def _call(row: Sequence[Any]) -> Call:
    """Convert a row of the `calls` table, whose first column is the key, to a `Call`."""
    return Call(*row[1:-1], json.loads(row[-1]))  # type: ignore[call-arg]


def _lanes_json(entry: Entry) -> str:
    return json.dumps([dataclasses.asdict(lane) for lane in entry.lanes])


def _packed(episodes: Episodes | None) -> bytes | None:
    return None if episodes is None else pack_arrays(vars(episodes), compress=True)


def _unpacked(packed: bytes) -> Episodes:
    return Episodes(**unpack_arrays(packed))
