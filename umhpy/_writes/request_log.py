"""Records each request and its result in the journal, and passes the result on to the store.

A result is saved before anyone is told, so a crash cannot change it. At a start, each request
without a result gets `unknown`, and each result that the store may lack is published again.
"""

import asyncio
import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from umhpy import _core
from umhpy._plugin.driver import Value
from umhpy._store.store import Store
from umhpy._util.clock import wall_ms
from umhpy._writes.journal import Journal, Statement
from umhpy._writes.origin import Origin
from umhpy._writes.request import Outcome, Payload, TagWrite, WriteRejected, WriteRequest

_AUDIT = "INSERT OR REPLACE INTO audit VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_AUDIT_KEYS = ("seq", "time_ms", "bridge", "tag", "source", "id", "old", "new", "result", "reason")
# A result is marked as published after this many seconds, when the store has it on the disk.
_MARK_PUBLISHED_AFTER = 2.0
_MAX_AUDITED_TEXT = 300
INTERRUPTED = Outcome("unknown", "the gateway stopped before it knew the outcome")


@dataclass
class LoggedRequest:
    """A request that has a row in the journal."""

    request: WriteRequest
    digest: str
    seq: int
    #: For each step, its row in the audit log; None if it has none.
    audit: list[int | None]
    #: Finishes when the result has been saved and published.
    result: asyncio.Future[Payload]
    #: Tells whether the request is on the disk.
    saved: asyncio.Future[bool] = field(init=False)


def _json(value: Value | None) -> str:
    return json.dumps(value[:_MAX_AUDITED_TEXT] if isinstance(value, str) else value)


class RequestLog:
    def __init__(self, journal: Journal, store: Store) -> None:
        self.journal = journal
        self._store = store
        self._loop = asyncio.get_running_loop()
        self._unfinished: dict[tuple[str, str], LoggedRequest] = {}
        self._published: list[int] = []
        self._recover()

    def repeat_result(self, request: WriteRequest, digest: str) -> asyncio.Future[Payload] | None:
        """If the request's id is known, returns the first result and publishes that again.

        Raises WriteRejected if the id was used with other content, or cannot be looked up.
        """
        try:
            first = self._find_first(request)
        except sqlite3.Error as error:
            raise WriteRejected(f"the journal cannot be read: {error}") from None
        if not first:
            return None
        first_digest, result = first
        if first_digest != digest:
            raise WriteRejected("this id has been used for another request")
        result.add_done_callback(lambda _: self.publish_result(request, result.result()))
        return result

    def _find_first(self, request: WriteRequest) -> tuple[str, asyncio.Future[Payload]] | None:
        """The digest and result of the first request with this id."""
        if request.id is None:
            return None
        if logged := self._unfinished.get((request.bridge, request.id)):
            return logged.digest, logged.result
        sql = "SELECT digest, result FROM requests WHERE bridge = ? AND id = ?"
        for digest, result in self.journal.read(sql, request.bridge, request.id):
            interrupted = request.result([INTERRUPTED] * len(request.steps))
            done = self._loop.create_future()
            done.set_result(json.loads(result) if result else interrupted)
            return digest, done
        return None

    def add(
        self,
        request: WriteRequest,
        digest: str,
        old_values: Sequence[Value | None] | None,
        *,
        command_ms: int | None = None,
        also: Sequence[Statement] = (),
    ) -> LoggedRequest:
        """Saves the request, in one transaction with the statements in `also`.

        Without `old_values` it stays out of the audit log. `command_ms` is its timestamp if it
        holds a command.
        """
        journal, origin = self.journal, request.origin
        audit = [journal.next_seq() if old_values else None for _ in request.steps]
        logged = LoggedRequest(
            request, digest, journal.next_seq(), audit, self._loop.create_future()
        )
        reply = {
            "tag": request.tag,
            "tags": [step.tag for step in request.steps],
            "audit": audit,
            "topic": request.result_topic,
            "output": origin.output_name,
            "response_topic": origin.response_topic,
            "correlation": origin.correlation.hex(),
        }
        row = (logged.seq, request.bridge, request.id, digest, command_ms, json.dumps(reply))
        statements: list[Statement] = [
            ("INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, NULL, 0)", row),
            *also,
        ]
        for seq, step, before in zip(audit, request.steps, old_values or (), strict=False):
            who = (request.bridge, step.tag, origin.source, request.id)
            statements.append(
                (_AUDIT, (seq, wall_ms(), *who, _json(before), _json(step.value), None, None))
            )
        logged.saved = journal.write(statements)
        if request.id is not None:
            self._unfinished[request.bridge, request.id] = logged
        return logged

    def set_result(
        self, logged: LoggedRequest, outcomes: list[Outcome], overall: Outcome | None = None
    ) -> None:
        """Saves the result, and then publishes it and gives it to the sender."""
        request, payload = logged.request, logged.request.result(outcomes, overall)
        statements: list[Statement] = [
            ("UPDATE audit SET result = ?, reason = ? WHERE seq = ?", (*outcome, seq))
            for seq, outcome in zip(logged.audit, outcomes, strict=True)
        ]
        statements.append(
            ("UPDATE requests SET result = ? WHERE seq = ?", (json.dumps(payload), logged.seq))
        )

        def saved(_: object) -> None:
            self._unfinished.pop((request.bridge, request.id or ""), None)
            self.publish_result(request, payload)
            self._mark_published_later(logged.seq)
            logged.result.set_result(payload)

        self.journal.write(statements).add_done_callback(saved)

    def audit(
        self,
        bridge: str,
        step: TagWrite,
        source: str,
        old: Value | None,
        outcome: Outcome,
        *,
        request_id: str | None = None,
    ) -> None:
        """Adds an audit entry for one of the gateway's own writes, or for an unrecorded request."""
        who = (bridge, step.tag, source, request_id)
        row = (self.journal.next_seq(), wall_ms(), *who, _json(old), _json(step.value), *outcome)
        self.journal.write([(_AUDIT, row)])

    def audit_log(self, bridge: str | None, before: int, limit: int) -> list[dict[str, Any]]:
        """Newest first. Raises sqlite3.Error."""
        sql = "SELECT * FROM audit WHERE seq < ? AND bridge = ifnull(?, bridge) ORDER BY seq DESC"
        rows = self.journal.read(f"{sql} LIMIT ?", before, bridge, limit)
        entries = [dict(zip(_AUDIT_KEYS, row, strict=True)) for row in rows]
        return [
            entry | {key: json.loads(entry[key]) for key in ("old", "new")} for entry in entries
        ]

    def publish_result(
        self, request: WriteRequest, payload: Payload, *, to_sender_only: bool = False
    ) -> None:
        """Adds the result to the store, as a message for its topic and any response topic."""
        origin, data = request.origin, json.dumps(payload).encode()
        sender = origin.output_name or ""
        if to_sender_only and not sender:
            return
        messages = [(sender if to_sender_only else "", request.result_topic)]
        if origin.response_topic and origin.response_topic != request.result_topic:
            messages.append((sender, origin.response_topic))
        for output, topic in messages:
            self._store.stage(
                "", _core.encode_message(output, topic, data, origin.correlation, wall_ms()), 1
            )
        self._store.finish("")

    def mark_published(self) -> None:
        """Notes which results the store has saved, so that a restart does not repeat them."""
        if self._published and not self._store.error:
            sql = "UPDATE requests SET announced = 1 WHERE seq = ?"
            self.journal.write([(sql, (seq,)) for seq in self._published])
        self._published = []

    def _mark_published_later(self, seq: int) -> None:
        if not self._published:
            self._loop.call_later(_MARK_PUBLISHED_AFTER, self._commit_and_mark)
        self._published.append(seq)

    def _commit_and_mark(self) -> None:
        if self._published:
            self._store.commit()
            self.mark_published()

    def _recover(self) -> None:
        """Publishes a result for each request that the last run did not finish."""
        try:
            rows = self.journal.read(
                "SELECT seq, bridge, id, digest, reply, result FROM requests WHERE NOT announced"
            )
        except sqlite3.Error:
            return
        for seq, bridge, request_id, digest, text, result in rows:
            reply = json.loads(text)
            origin = Origin.output(
                reply["output"] or "",
                response_topic=reply["response_topic"],
                correlation=bytes.fromhex(reply["correlation"]),
            )
            steps = tuple(TagWrite(tag, None) for tag in reply["tags"])
            request = WriteRequest(
                bridge=bridge,
                origin=origin,
                tag=reply["tag"],
                result_topic=reply["topic"],
                id=request_id,
                steps=steps,
            )
            if result:
                self.publish_result(request, json.loads(result))
                self._mark_published_later(seq)
                continue
            logged = LoggedRequest(request, digest, seq, reply["audit"], self._loop.create_future())
            if request_id is not None:
                self._unfinished[bridge, request_id] = logged
            self.set_result(logged, [INTERRUPTED] * len(steps))
