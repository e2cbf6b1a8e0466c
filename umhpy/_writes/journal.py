"""The write journal: the ids and results of requests, the held values, and the audit log.

It is a file of its own, so that nothing that happens to the store lets a command run again.
A thread writes it, and reports a transaction as done only when it is on the disk.
"""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from umhpy._store import database
from umhpy._util.clock import wall_ms

#: How far a request's timestamp may be ahead of the gateway's clock.
MAX_AHEAD_MS = 30_000
MAX_ROWS = 200_000
_PRUNE_EVERY = 1000
_SCHEMA = """
CREATE TABLE requests (
    seq INTEGER PRIMARY KEY, bridge TEXT, id TEXT, digest TEXT, command_ms INTEGER,
    reply TEXT, result TEXT, announced INTEGER
);
CREATE UNIQUE INDEX requests_by_id ON requests (bridge, id) WHERE id IS NOT NULL;
CREATE INDEX requests_unannounced ON requests (seq) WHERE NOT announced;
CREATE TABLE holds (
    bridge TEXT, tag TEXT, timestamp_ms INTEGER, json TEXT, PRIMARY KEY (bridge, tag)
) WITHOUT ROWID;
CREATE TABLE audit (
    seq INTEGER PRIMARY KEY, time_ms INTEGER, bridge TEXT, tag TEXT, source TEXT, id TEXT,
    old TEXT, new TEXT, result TEXT, reason TEXT
);
CREATE TABLE horizon (time_ms INTEGER);
"""

Statement = tuple[str, tuple[object, ...]]


class Journal:
    """The SQLite file `journal.db`. Its table and column names are a stored format."""

    def __init__(self, data_dir: Path) -> None:
        """Replaces a damaged file with a new one. Raises CannotOpen."""
        self.path = data_dir / "journal.db"
        #: Why the last read or write failed. The next successful write clears it.
        self.error: str | None = None
        self._loop = asyncio.get_running_loop()
        self._waiting: list[tuple[list[Statement], asyncio.Future[bool]]] = []
        self._task: asyncio.Task[None] | None = None
        self._thread = ThreadPoolExecutor(1, "umhpy-journal")
        try:
            try:
                self._open(wall_ms())
            except sqlite3.DatabaseError as error:
                if not database.is_damage(error):
                    raise
                database.move_aside(self.path)
                # The lost file may have held commands that were dated ahead.
                self._open(wall_ms() + MAX_AHEAD_MS)
        except (sqlite3.Error, OSError) as error:
            raise database.CannotOpen(f"cannot open {self.path}: {error}") from None
        #: Where a damaged journal was moved to, if there is one.
        self.damaged_file = database.moved_aside(self.path)

    @property
    def file_error(self) -> str | None:
        """Says so if the file has been removed or replaced, in which case writes would be lost."""
        fault = self._presence.fault()
        return fault and f"{fault}; restart the gateway"

    @property
    def backlog(self) -> int:
        return len(self._waiting)

    def next_seq(self) -> int:
        """The next sequence number for a row of `requests` or `audit`."""
        self._seq += 1
        if self._seq % _PRUNE_EVERY == 0 and self._seq > MAX_ROWS:
            self._prune(self._seq - MAX_ROWS)
        return self._seq

    def read(self, sql: str, *arguments: object) -> list[Any]:
        """Runs a query on the event loop. Raises sqlite3.Error."""
        try:
            return self._reader.execute(sql, arguments).fetchall()
        except sqlite3.Error as error:
            self.error = str(error)
            raise

    def write(self, statements: list[Statement]) -> asyncio.Future[bool]:
        """Returns a future of whether they reached the disk. Futures finish in call order."""
        done = self._loop.create_future()
        self._waiting.append((statements, done))
        if not self._task or self._task.done():
            self._task = self._loop.create_task(self._drain())
        return done

    async def flush(self) -> None:
        """Gives what is waiting a moment to reach the disk."""
        if self._task:
            await asyncio.wait([self._task], timeout=0.3)

    async def close(self) -> None:
        await self.flush()
        self._reader.close()
        closing = self._loop.run_in_executor(self._thread, database.close, self._writer, self.path)
        self._thread.shutdown(wait=False)
        await asyncio.wait([closing], timeout=0.2)

    def _open(self, horizon_ms: int) -> None:
        schema = f"{_SCHEMA} INSERT INTO horizon VALUES ({horizon_ms});"
        self._writer = db = database.connect(self.path, schema, durable=True)
        try:
            if db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
                raise database.damage("the journal fails its check")
            #: A command from before this time may have run although the journal lacks its id.
            self.horizon_ms: int = db.execute("SELECT time_ms FROM horizon").fetchone()[0]
            highest = "SELECT max(seq) FROM audit UNION SELECT max(seq) FROM requests"
            self._seq: int = max(seq or 0 for (seq,) in db.execute(highest))
        except BaseException:
            db.close()
            raise
        self._presence = database.Presence(self.path)
        self._reader = sqlite3.connect(self.path, isolation_level=None, timeout=0.05)
        self._reader.execute(database.SMALL_CACHE)

    def _prune(self, seq: int) -> None:
        """Deletes the rows up to `seq`, and moves the horizon past the commands among them."""
        try:
            ((newest,),) = self.read("SELECT max(command_ms) FROM requests WHERE seq <= ?", seq)
        except sqlite3.Error:
            return
        self.horizon_ms = max(self.horizon_ms, (newest or 0) + 1)
        self.write(
            [
                ("UPDATE horizon SET time_ms = ?", (self.horizon_ms,)),
                ("DELETE FROM requests WHERE seq <= ?", (seq,)),
                ("DELETE FROM audit WHERE seq <= ?", (seq,)),
            ]
        )

    async def _drain(self) -> None:
        # The statements that came during the last transaction share the next one.
        while batch := self._waiting:
            self._waiting = []
            statements = [statement for some, _ in batch for statement in some]
            self.error = await self._loop.run_in_executor(self._thread, self._commit, statements)
            for _, done in batch:
                if not done.done():
                    done.set_result(not self.error)

    def _commit(self, statements: list[Statement]) -> str | None:
        # This is checked before the transaction too. A file that has lost only its write-ahead
        # log would otherwise keep the id of a request that is rejected.
        if file_error := self.file_error:
            return file_error
        try:
            with self._writer as db:
                db.execute("BEGIN IMMEDIATE")
                for sql, arguments in statements:
                    db.execute(sql, arguments)
        except (sqlite3.Error, ValueError, OverflowError) as error:
            return str(error)
        return self.file_error
