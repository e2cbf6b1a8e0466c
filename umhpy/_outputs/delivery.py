"""Moving one output's cursor: from the store to the broker, in order, at least once."""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from umhpy._config.specs import ROOT, OutputSpec
from umhpy._core import Messages
from umhpy._outputs.message_renderer import DamagedRow, Label, MessageRenderer
from umhpy._plugin.output import Output, Refusal
from umhpy._runtime.meter import Meter
from umhpy._store.cursors import Cursor
from umhpy._store.store import LogRow, Store
from umhpy._util.backoff import new_backoff
from umhpy._util.capabilities import overrides
from umhpy._util.text import sanitize

log = logging.getLogger("umhpy")

#: Parts that may wait for their acknowledgement at a time.
WINDOW = 8
Answer = asyncio.Future[Sequence[Refusal]]


class Acknowledgements:
    """Tells whether the broker answers what one connection sends."""

    def __init__(self, meter: Meter) -> None:
        self.any = False
        self._meter = meter
        self._open: set[Answer] = set()
        self._clock = asyncio.get_running_loop().time
        self._moved_at = 0.0

    def track(self, sent: Awaitable[Sequence[Refusal]], messages: int = 0) -> Answer:
        """`messages` is how many of the store's it has."""
        if not self._open:
            self._moved_at = self._clock()
        answer = asyncio.ensure_future(sent)
        self._open.add(answer)
        answer.add_done_callback(partial(self._answered, messages, time.perf_counter()))
        return answer

    @property
    def stalled_for(self) -> float:
        return self._clock() - self._moved_at if self._open else 0.0

    def abandon(self) -> None:
        for answer in self._open:
            answer.cancel()

    def _answered(self, messages: int, sent_at: float, answer: Answer) -> None:
        self._open.discard(answer)
        if not answer.cancelled() and not answer.exception():
            self.any, self._moved_at = True, self._clock()
            if messages:
                self._meter.add(messages - len(answer.result()), time.perf_counter() - sent_at)
                self._meter.errors += len(answer.result())


class _Part(NamedTuple):
    row: int
    ends_row: bool
    messages: Messages
    #: Empty unless the output takes labels.
    labels: Sequence[Label] = ()

    def only(self, wanted: Callable[[str], bool]) -> "_Part":
        """With the messages whose topic is wanted."""
        kept = [n for n, (topic, _, _) in enumerate(self.messages) if wanted(topic)]
        labels = self.labels and [self.labels[n] for n in kept]
        return self._replace(messages=self.messages.select(kept), labels=labels)


class Delivery:
    """A topic that the broker refuses is held back from that row on, while the rest flow.

    It is tried again from time to time, and catches up in order once the broker takes it.
    """

    _send: Callable[[_Part], Answer]

    def __init__(
        self, spec: OutputSpec, store: Store, cursor: Cursor, wake: Callable[[], None]
    ) -> None:
        self.refusal = "it did before the restart"
        #: The time, topic and reason of the last message that was set aside, and their number.
        self.set_aside: tuple[float, str, str] | None = None
        self.set_aside_count = 0
        #: Whether the broker has taken any values on this connection.
        self.has_delivered = False
        settings = spec.settings
        self._feed = MessageRenderer(
            store,
            output=spec.name,
            labelled=overrides(spec.kind, Output.publish_labelled),
            batched=settings.format == "batch",
            retain=settings.retain,
            include=settings.include,
            exclude=settings.exclude,
        )
        self._name = spec.name
        self._store = store
        self._cursor = cursor
        self._wake = wake
        self._clock = asyncio.get_running_loop().time
        self._read = cursor.done
        # What is not acknowledged yet outlives a connection, so a bad line still makes progress.
        self._parts: deque[_Part] = deque()
        self._sent: deque[tuple[Messages, Answer | None]] = deque()
        self._backoff = new_backoff()
        self._retry_at = 0.0

    def connected(self, output: Output[Any], acknowledgements: Acknowledgements) -> None:
        self._send = lambda part: acknowledgements.track(
            output.publish_labelled(part.messages, part.labels)
            if part.labels
            else output.publish(part.messages),
            len(part.messages),
        )
        self._sent.clear()
        self.has_delivered = False
        self._retry_at = 0.0

    @property
    def is_idle(self) -> bool:
        return not any(answer for _, answer in self._sent)

    async def run(self) -> None:
        more = asyncio.Event()
        with self._store.appended.calling(more.set):
            while True:
                more.clear()
                await self.drain()
                if not self._cursor.blocked_topics:
                    await more.wait()
                elif self._clock() >= self._retry_at:
                    await self._retry_held()
                else:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout_at(self._retry_at):
                            await more.wait()

    async def drain(self) -> None:
        """Returns when all is acknowledged, or the held topics are due for another try."""
        while True:
            self._fill_window()
            if not self._sent:
                return
            messages, answer = self._sent[0]
            # The shield lets a clean stop go on waiting for what is under way.
            refusals = await (asyncio.shield(answer) if answer else asyncio.sleep(0, ()))
            self._sent.popleft()
            part = self._parts.popleft()
            if refusals:
                self._refused(messages, refusals, part.row)
            elif answer and not self.has_delivered:
                self.has_delivered = True
                self._wake()
            if part.ends_row:
                self._cursor.advance(part.row)

    def _fill_window(self) -> None:
        while len(self._sent) < WINDOW:
            if len(self._sent) == len(self._parts):
                # Held topics are tried only between rows, where the cursor says what was skipped.
                is_retry_due = self._cursor.blocked_topics and self._clock() >= self._retry_at
                if is_retry_due or not (row := self._store.row_after(self._read)):
                    return
                self._read = row.id
                self._parts.extend(self._parts_of(row) or [_Part(row.id, True, Messages([]))])
            part = self._parts[len(self._sent)]
            if self._cursor.blocked_topics:
                part = part.only(lambda topic: topic not in self._cursor.blocked_topics)
            self._sent.append((part.messages, self._send(part) if part.messages else None))

    def _parts_of(self, row: LogRow) -> list[_Part]:
        try:
            parts = self._feed.labelled_parts(row)
        except DamagedRow:
            self._store.lose(max(row.values, 1) if isinstance(row.values, int) else 1)
            return []
        return [
            _Part(row.id, messages is parts[-1][0], messages, labels) for messages, labels in parts
        ]

    def _refused(self, messages: Messages, refusals: Sequence[Refusal], row: int) -> set[str]:
        """Sets aside or holds back, and returns the topics that are held."""
        topics, held = set(), self._cursor.blocked_topics
        if not held:
            self._retry_at = self._backoff.fail(self._clock())
        for refusal in refusals:
            topic, payload, _ = messages[refusal.index]
            reason = sanitize(refusal.reason)
            # A response topic is the sender's choice, and must not hold the store back.
            if refusal.for_good or not topic.startswith(f"{ROOT}/"):
                self._store.dead_letter(self._name, reason, topic, payload)
                self.set_aside = (self._clock(), topic, reason)
                self.set_aside_count += 1
            else:
                topics.add(topic)
                held.setdefault(topic, row)
                self.refusal = reason
        self._cursor.save_blocked_topics()
        self._wake()
        return topics

    async def _retry_held(self) -> None:
        """Sends the held topics from where each was refused, until it is refused again."""
        cursor, held = self._cursor, self._cursor.blocked_topics
        trying, position = set(held), 0
        while trying:
            position = max(position, min(held[topic] for topic in trying) - 1)
            row = self._store.row_after(position)
            if not row or row.id > cursor.done:
                break
            due = {topic for topic in trying if held[topic] <= row.id}
            for whole in self._parts_of(row):
                if (part := whole.only(due.__contains__)).messages:
                    refused = self._refused(part.messages, await self._send(part), row.id)
                    due, trying = due - refused, trying - refused
            position = row.id
            held.update(dict.fromkeys(due, position + 1))
            await asyncio.sleep(0)
        if not self._store.error:
            for topic in trying:
                del held[topic]
        cursor.save_blocked_topics()
        if not held:
            self._backoff.reset()
        self._retry_at = self._backoff.fail(self._clock())
        self._wake()
