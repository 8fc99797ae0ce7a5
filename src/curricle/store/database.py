"""The run's SQLite file: opening, the writer's lock, the format version and transactions."""

from __future__ import annotations

import gc
import json
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, Self

from filelock import FileLock, Timeout

from curricle.core.errors import StoreError
from curricle.core.secrets import guarded_json, redact
from curricle.store import format_1

FORMAT_VERSION = 3
FILE_NAME = "run.sqlite"
_APPLICATION_ID = 0x43555252  # "CURR"
_BUSY_SECONDS = 30
_DAMAGED = "is damaged. Restore it from a copy, or start again in another folder"
_JSON = {
    "meta": "value",
    "journal": "value",
    "events": "data",
    "facts": "data",
    "edits": "data",
    "candidates": "components",
    "rollouts": "output",
    "texts": "CASE WHEN hash IN (SELECT trace FROM rollouts) THEN text ELSE 'null' END",
}

RunKind = Literal["search", "ingest"]


def storable(text: str) -> str:
    """Text without keys, and without the lone surrogates that SQLite refuses."""
    return redact(text).encode("utf-8", "replace").decode()


to_json = guarded_json


class Database:
    """A connection to one run, safe to share between threads. Every SQLite error becomes a StoreError."""

    def __init__(self, path: Path | None, lock: FileLock | None = None) -> None:
        self.path = path
        self._lock = lock
        self._is_copy = self._is_writing = False
        self._mutex = threading.RLock()
        with self._explained():
            self._connection = sqlite3.connect(
                path or ":memory:", timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
        self._connection.row_factory = sqlite3.Row

    @classmethod
    def write(cls, folder: str | Path | None, kind: RunKind, check: Callable[[Database], None] | None = None) -> Self:
        """Open or start a run as its only writer. With no folder, the run lives in memory.

        `check` is shown an existing run before anything is written, so that a refusal leaves the file as it was.
        """
        database = cls(None) if folder is None else cls(Path(folder, FILE_NAME), _take_lock(Path(folder)))
        try:
            if found := database._check_format():
                if kind == "search":
                    database._check_integrity()
                if database.kind != kind:
                    holds = "ingested results" if database.kind == "ingest" else "an optimization run"
                    raise StoreError(f"{folder} holds {holds}. Choose another run folder.")
                if check:
                    with nullcontext(database) if found == FORMAT_VERSION else database._upgraded_copy() as run:
                        check(run)
            database.query("PRAGMA journal_mode = WAL")
            database._is_writing = True
            database._migrate(kind)
        except BaseException:
            database.close()
            raise
        return database

    @classmethod
    def read(cls, folder: str | Path) -> Self:
        """Open an existing run beside its writer, if it has one. Such a connection may also add edits."""
        path = Path(folder) if Path(folder).is_file() else Path(folder, FILE_NAME)
        if not path.is_file():
            nearby = [run.parent for below in ("*", "runs/*") for run in Path(folder).glob(f"{below}/{FILE_NAME}")]
            example = f", such as {min(nearby)}" if nearby else ""
            raise StoreError(
                f"There is no run in {Path(folder).absolute()}. Give the folder that holds {FILE_NAME}{example}."
            )
        database = cls(path)
        with ExitStack() as closing:
            closing.callback(database.close)
            if not (found := database._check_format()):
                raise StoreError(f"The run in {folder} has recorded nothing yet. Start it, or wait for it.")
            if found < FORMAT_VERSION:
                return database._upgraded_copy()
            closing.pop_all()
        return database

    @property
    def kind(self) -> RunKind:
        kind: RunKind = self.meta("kind")
        return kind

    def has_writer(self) -> bool:
        """Whether a process is writing this run now."""
        if self.path is None or self._lock is not None:
            return True
        if not Path(f"{self.path}-wal").exists():
            return False
        try:
            with FileLock(f"{self.path}.lock", timeout=0):
                return False
        except Timeout:
            return True
        except OSError:
            return False

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[sqlite3.Row]:
        with self._mutex, self._explained():
            return self._connection.execute(sql, parameters).fetchall()

    def stream(self, sql: str, parameters: Sequence[Any] = ()) -> Iterator[sqlite3.Row]:
        with self._explained():
            yield from self._connection.execute(sql, parameters)

    def many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        with self.transaction():
            self._connection.executemany(sql, rows)

    @contextmanager
    def transaction(self, *, writes: bool = True) -> Iterator[None]:
        """All or nothing; nests. With `writes=False`, one consistent view of a run that is being written."""
        with self._mutex, self._explained():
            if self._connection.in_transaction:
                yield
                return
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                yield

    def meta(self, key: str) -> Any:
        rows = self.query("SELECT value FROM meta WHERE key = ?", [key])
        return json.loads(rows[0]["value"]) if rows else None

    def set_meta(self, key: str, value: Any) -> None:
        self.query("INSERT OR REPLACE INTO meta VALUES (?, ?)", [key, to_json(value)])

    def add_edit(self, kind: str, data: dict[str, Any]) -> int:
        if self._is_copy:  # Edits are stored alike in every format, so the file takes it as it is.
            with Database(self.path) as original:
                original.add_edit(kind, data)
        sql = "INSERT INTO edits (kind, data, time) VALUES (?, ?, ?) RETURNING id"
        return int(self.query(sql, [kind, to_json(data), time.time()])[0]["id"])

    def last_edit(self) -> int:
        return int(self.query("SELECT coalesce(max(id), 0) FROM edits")[0][0])

    def edits(self, after: int = 0, upto: int | None = None) -> list[tuple[int, str, dict[str, Any]]]:
        """The id, kind and data of edits, oldest first."""
        rows = self.query("SELECT * FROM edits WHERE id > ? AND id <= coalesce(?, id) ORDER BY id", [after, upto])
        return [(row["id"], row["kind"], json.loads(row["data"])) for row in rows]

    def close(self) -> None:
        with self._mutex:
            if self._is_writing:
                # Back to a single file, which also opens on a read-only disk. An open reader prevents it, harmlessly.
                with suppress(sqlite3.Error):
                    self._connection.execute("PRAGMA busy_timeout = 0")
                    self._connection.execute("PRAGMA journal_mode = DELETE")
            self._connection.close()
            if self._lock is not None:
                self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check_format(self) -> int:
        with self.transaction(writes=False):
            version = int(self.query("PRAGMA user_version")[0][0])
            ours = self.query("PRAGMA application_id")[0][0] == _APPLICATION_ID
            if not ours and self.query("SELECT 1 FROM sqlite_master LIMIT 1"):
                raise StoreError(f"{self.path} is not a curricle run. Choose another run folder.")
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{self.path} has format version {version}, newer than this curricle's {FORMAT_VERSION}. "
                "Upgrade curricle to open it."
            )
        return version

    def _check_integrity(self) -> None:
        """Refuse a damaged file, since a resume would pay again for any rollouts that it has lost."""
        problem = self.query("PRAGMA integrity_check(1)")[0][0]
        if problem == "ok":
            tables = (name for (name,) in self.query("SELECT name FROM sqlite_master") if name in _JSON)
            problem = next((f"{table} has a broken entry" for table in tables if self._has_broken_json(table)), None)
        if problem is not None:
            raise StoreError(f"{self.path} {_DAMAGED} ({' '.join(problem.split())}).")

    def _has_broken_json(self, table: str) -> bool:
        """SQLite checks far faster, but Python also writes NaN, and nests deeper than it allows."""
        try:
            for (text,) in self.stream(f"SELECT {_JSON[table]} AS entry FROM {table} WHERE NOT json_valid(entry)"):
                json.loads(text)
        except (ValueError, TypeError):
            return True
        return False

    def _migrate(self, kind: RunKind) -> None:
        """In one transaction. Version N is reached by the scripts `sql/N_*.sql`."""
        if (found := self._check_format()) == FORMAT_VERSION:
            return
        scripts = sorted((files(__package__) / "sql").iterdir(), key=lambda file: file.name)
        sql = "\n".join(file.read_text(encoding="utf-8") for file in scripts if int(file.name.split("_")[0]) > found)
        with self._mutex, self._explained(), self._connection:
            self._connection.executescript(
                f"BEGIN IMMEDIATE; {sql}\n INSERT OR IGNORE INTO meta VALUES ('kind', '\"{kind}\"');"
                f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION};"
            )
            if found == 1:
                format_1.upgrade(self._connection)

    def _upgraded_copy(self) -> Self:
        """In memory, so that looking at an older run needs no right to write and leaves the file as it was."""
        copy = type(self)(None)
        with self._explained():
            self._connection.backup(copy._connection)
        copy._migrate(copy.kind)
        copy.path, copy._is_copy = self.path, True
        return copy

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            name = getattr(error, "sqlite_errorname", "")
            if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")) or "decode to UTF-8" in str(error):
                advice = _DAMAGED
            elif name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
                advice = "cannot be written; the disk may be full. Free some space and run the same command again"
            elif name.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN")):
                advice = "cannot be opened for writing. Check the permissions of the file and its folder"
            else:
                advice = "could not be used"
            raise StoreError(f"{self.path or 'The run'} {advice} ({error!s:.100}).") from error


def _take_lock(folder: Path) -> FileLock:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / f"{FILE_NAME}.lock", thread_local=False)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            gc.collect()  # A writer that was dropped without being closed holds the lock until it is collected.
            lock.acquire(timeout=1)  # A reader holds the lock for a moment to see whether the run has a writer.
    except Timeout:
        raise StoreError(
            f"Another process, or a Curriculum that was not closed, is writing the run in {folder}. "
            "Wait for it, or stop it first."
        ) from None
    except OSError as error:
        raise StoreError(f"Cannot write to {folder}: {error.strerror}. Choose a run folder you can write to.") from None
    return lock
