"""Delivering the log to a broker, as rendered messages."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from umhpy._config.specs import ROOT
from umhpy._core import Messages
from umhpy._outputs.acknowledgements import Acknowledgements
from umhpy._outputs.config import OutputConfig
from umhpy._outputs.delivery import Delivery, InFlight, Part
from umhpy._outputs.message_renderer import Label, MessageRenderer
from umhpy._plugin.output import Output, OutputSettings, Refusal
from umhpy._store.reader import DamagedRow
from umhpy._store.store import LogRow
from umhpy._util.backoff import new_backoff
from umhpy._util.capabilities import overrides
from umhpy._util.text import sanitize


class BlockedTopics(NamedTuple):
    total: int
    first: str
    reason: str


class _Content(NamedTuple):
    messages: Messages
    #: One for each message, or empty if the output takes no labels.
    labels: Sequence[Label] = ()

    def filtered(self, wanted: Callable[[str], bool]) -> "_Content":
        """Only the messages whose topic is wanted."""
        kept = [n for n, (topic, _, _) in enumerate(self.messages) if wanted(topic)]
        return _Content(self.messages.select(kept), self.labels and [self.labels[n] for n in kept])


class MessageDelivery(Delivery[Output[Any], _Content]):
    """A topic that the broker refuses is blocked from that row on, while the other topics flow.

    The cursor remembers the row. The topic is retried with a back-off, and catches up in order
    once the broker accepts it.
    """

    window = 8

    def __init__(self, config: OutputConfig, wake: Callable[[], None]) -> None:
        super().__init__(config, wake)
        settings = config.spec.settings
        assert isinstance(settings, OutputSettings)
        self._renderer = MessageRenderer(
            config.store,
            output=config.spec.name,
            labelled=overrides(config.spec.kind, Output.publish_labelled),
            batched=settings.format == "batch",
            retain=settings.retain,
            include=settings.include,
            exclude=settings.exclude,
        )
        self._blocked = config.cursor.blocked_topics
        self._blocked_reason = "refused before the restart"
        self._backoff = new_backoff()
        self._retry_at = 0.0

    def attach(self, output: Output[Any], acks: Acknowledgements) -> None:
        super().attach(output, acks)
        self._retry_at = 0.0

    @property
    def blocked_topics(self) -> BlockedTopics | None:
        if not self._blocked:
            return None
        return BlockedTopics(len(self._blocked), next(iter(self._blocked)), self._blocked_reason)

    @property
    def _is_retry_due(self) -> bool:
        return bool(self._blocked) and self._clock() >= self._retry_at

    async def _while_idle(self, appended: asyncio.Event) -> None:
        if not self._blocked:
            await appended.wait()
        elif self._is_retry_due:
            await self._retry_blocked()
        else:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(self._retry_at):
                    await appended.wait()

    def _read_parts(self) -> list[Part[_Content]]:
        # A retry needs an empty window: only then does the cursor say which rows were skipped.
        if self._is_retry_due or not (row := self._store.row_after(self._last_read)):
            return []
        contents = self._render(row) or [_Content(Messages([]))]
        return [Part(row.id, content is contents[-1], content) for content in contents]

    def _render(self, row: LogRow) -> list[_Content]:
        try:
            parts = self._renderer.labelled_parts(row)
        except DamagedRow:
            self._count_as_lost(row)
            return []
        return [_Content(messages, labels) for messages, labels in parts]

    def _send(self, part: Part[_Content]) -> InFlight[_Content]:
        content = part.content
        if self._blocked:
            content = content.filtered(lambda topic: topic not in self._blocked)
        items = len(content.messages)
        return InFlight(content, items, self._publish(content) if items else None)

    def _publish(self, content: _Content) -> asyncio.Future[Sequence[Refusal]]:
        if content.labels:
            call = self._output.publish_labelled(content.messages, content.labels)
        else:
            call = self._output.publish(content.messages)
        return self._acks.track(call, len(content.messages))

    def _on_refusals(self, content: _Content, refusals: Sequence[Refusal], row: int) -> set[str]:
        """Blocks the topic of each refused message, or makes the message a dead letter.

        Returns the topics that it has blocked.
        """
        topics = set()
        if not self._blocked:
            self._retry_at = self._backoff.fail(self._clock())
        for refusal in refusals:
            topic, payload, _ = content.messages[refusal.index]
            reason = sanitize(refusal.reason)
            # A write's sender chooses its response topic, and must not make the store fill up.
            if refusal.for_good or not topic.startswith(f"{ROOT}/"):
                self._add_dead_letter(topic, payload, reason)
            else:
                topics.add(topic)
                self._blocked.setdefault(topic, row)
                self._blocked_reason = reason
        self._cursor.save_blocked_topics()
        self._wake()
        return topics

    async def _retry_blocked(self) -> None:
        """Sends each blocked topic from its row on, until it catches up or is refused again."""
        blocked = self._blocked
        trying, position = set(blocked), 0
        while trying:
            position = max(position, min(blocked[topic] for topic in trying) - 1)
            row = self._store.row_after(position)
            if not row or row.id > self._cursor.done:
                break
            due = {topic for topic in trying if blocked[topic] <= row.id}
            for whole in self._render(row):
                content = whole.filtered(due.__contains__)
                if content.messages:
                    refused = self._on_refusals(content, await self._publish(content), row.id)
                    due, trying = due - refused, trying - refused
            position = row.id
            blocked.update(dict.fromkeys(due, position + 1))
            await asyncio.sleep(0)
        # After an error of the store, finding no further row does not mean that there is none.
        if not self._store.error:
            for topic in trying:
                del blocked[topic]
        self._cursor.save_blocked_topics()
        if not blocked:
            self._backoff.reset()
        self._retry_at = self._backoff.fail(self._clock())
        self._wake()
