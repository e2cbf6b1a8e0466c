"""What is kept of each request, and how its result gets out."""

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
from umhpy._writes.request import Outcome, Payload, TagWrite, WriteRequest

_AUDIT = "INSERT OR REPLACE INTO audit VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
_AUDIT_KEYS = ("seq", "time_ms", "bridge", "tag", "source", "id", "old", "new", "result", "reason")
# By then the store has the result on the disk.
_ANNOUNCED_AFTER = 2.0
_LONGEST_AUDITED = 300
INTERRUPTED = Outcome("unknown", "the gateway stopped before it knew the outcome")


@dataclass
class LoggedRequest:
    """A request that has its place in the journal."""

    request: WriteRequest
    digest: str
    seq: int
    #: For each step, its row in the audit log; None if it has none.
    audit: list[int | None]
    #: Gives the result, once that is kept and on its way.
    done: asyncio.Future[Payload]
    #: Tells whether the request is on the disk.
    saved: asyncio.Future[bool] = field(init=False)


def _json(value: Value | None) -> str:
    return json.dumps(value[:_LONGEST_AUDITED] if isinstance(value, str) else value)


class RequestLog:
    def __init__(self, journal: Journal, store: Store) -> None:
        self.journal = journal
        self._store = store
        self._loop = asyncio.get_running_loop()
        self._open: dict[tuple[str, str], LoggedRequest] = {}
        self._announced: list[int] = []
        self._recover()

    def earlier(self, request: WriteRequest) -> tuple[str, asyncio.Future[Payload]] | None:
        """The digest and result of the first request with this id. Raises sqlite3.Error."""
        if request.id is None:
            return None
        if record := self._open.get((request.bridge, request.id)):
            return record.digest, record.done
        sql = "SELECT digest, result FROM requests WHERE bridge = ? AND id = ?"
        for digest, result in self.journal.read(sql, request.bridge, request.id):
            lost = request.result([INTERRUPTED] * len(request.steps))
            done = self._loop.create_future()
            done.set_result(json.loads(result) if result else lost)
            return digest, done
        return None

    def open(
        self,
        request: WriteRequest,
        digest: str,
        old: Sequence[Value | None] | None,
        *,
        command_ms: int | None = None,
        more: Sequence[Statement] = (),
    ) -> LoggedRequest:
        """Without the `old` value of each step, the request stays out of the audit log."""
        journal, origin = self.journal, request.origin
        audit = [journal.next_seq() if old else None for _ in request.steps]
        record = LoggedRequest(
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
        row = (record.seq, request.bridge, request.id, digest, command_ms, json.dumps(reply))
        statements: list[Statement] = [
            ("INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, NULL, 0)", row),
            *more,
        ]
        for seq, step, before in zip(audit, request.steps, old or (), strict=False):
            who = (request.bridge, step.tag, origin.source, request.id)
            statements.append(
                (_AUDIT, (seq, wall_ms(), *who, _json(before), _json(step.value), None, None))
            )
        record.saved = journal.write(statements)
        if request.id is not None:
            self._open[request.bridge, request.id] = record
        return record

    def close(
        self, record: LoggedRequest, outcomes: list[Outcome], overall: Outcome | None = None
    ) -> None:
        """The journal has the result before anyone else, so that a crash cannot change it."""
        request, payload = record.request, record.request.result(outcomes, overall)
        statements: list[Statement] = [
            ("UPDATE audit SET result = ?, reason = ? WHERE seq = ?", (*outcome, seq))
            for seq, outcome in zip(record.audit, outcomes, strict=True)
        ]
        statements.append(
            ("UPDATE requests SET result = ? WHERE seq = ?", (json.dumps(payload), record.seq))
        )

        def saved(_: object) -> None:
            self._open.pop((request.bridge, request.id or ""), None)
            self.announce(request, payload)
            self._note_announced(record.seq)
            record.done.set_result(payload)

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
        """For what has no record: the gateway's own writes, and requests that were turned away."""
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

    def announce(
        self, request: WriteRequest, payload: Payload, *, to_sender_only: bool = False
    ) -> None:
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

    def settle(self) -> None:
        """Notes which results the store has taken over."""
        if self._announced and not self._store.error:
            sql = "UPDATE requests SET announced = 1 WHERE seq = ?"
            self.journal.write([(sql, (seq,)) for seq in self._announced])
        self._announced = []

    def _note_announced(self, seq: int) -> None:
        if not self._announced:
            self._loop.call_later(_ANNOUNCED_AFTER, self._settle_after_commit)
        self._announced.append(seq)

    def _settle_after_commit(self) -> None:
        if self._announced:
            self._store.commit()
            self.settle()

    def _recover(self) -> None:
        """Gives each request that the last run left behind its result."""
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
                self.announce(request, json.loads(result))
                self._note_announced(seq)
                continue
            record = LoggedRequest(request, digest, seq, reply["audit"], self._loop.create_future())
            if request_id is not None:
                self._open[bridge, request_id] = record
            self.close(record, [INTERRUPTED] * len(steps))
