"""The gateway's status on a broker. It comes from the state tree, not through the store."""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable, Sequence

from umhpy._config.specs import OutputSpec
from umhpy._core import Messages
from umhpy._plugin.output import Refusal
from umhpy._runtime.engine import Engine
from umhpy._store.store import Store
from umhpy._util.clock import wall_ms
from umhpy._util.text import sanitize

BOOT_ID = secrets.token_hex(8)
_VALID_FOR_MS = 10_000
_RENEW_AFTER = 2.5

Message = tuple[str, bytes, bool]


def online_message(spec: OutputSpec, online: bool) -> Message:
    payload = {
        "online": online,
        "boot_id": BOOT_ID,
        "timestamp_ms": wall_ms(),
        "valid_for_ms": _VALID_FOR_MS,
    }
    return f"{spec.status_base}/online", json.dumps(payload).encode(), True


class StatusPublisher:
    """The status on one connection."""

    def __init__(
        self,
        spec: OutputSpec,
        engine: Engine,
        store: Store,
        send: Callable[[Messages], Awaitable[Sequence[Refusal]]],
        wake: Callable[[], None],
    ) -> None:
        #: Why the broker refuses it, if it does.
        self.refusal: str | None = None
        self.is_accepted = False
        self._wake = wake
        self._spec = spec
        self._engine = engine
        self._store = store
        self._send = send
        self._version = 0
        self._note = f"status/{spec.name}"

    async def run(self) -> None:
        engine, renewed_at = self._engine, -_RENEW_AFTER
        news = asyncio.Event()

        def on_tick() -> None:
            if (
                engine.last_tick - renewed_at >= _RENEW_AFTER
                or engine.tree.version != self._version
            ):
                news.set()

        with engine.changed.calling(news.set), engine.ticked.calling(on_tick):
            while True:
                news.clear()
                is_due = engine.last_tick - renewed_at >= _RENEW_AFTER
                if is_due or not self.refusal:
                    refusal = await self._send_reports()
                    # After the reports, and only if they got through: it vouches for them.
                    if is_due or refusal:
                        renewed_at = engine.last_tick
                        online = online_message(self._spec, not refusal)
                        self.refusal = refusal or self.refusal
                        self.refusal = await self._refusal_of([online]) or refusal
                        if self.is_accepted != (not self.refusal):
                            self.is_accepted = not self.refusal
                            self._wake()
                await news.wait()

    async def sign_off(self) -> bool:
        """Whether the broker now knows that the gateway is offline."""
        offline, _ = await asyncio.gather(
            self._refusal_of([online_message(self._spec, False)]), self._send_reports()
        )
        return not offline

    async def _send_reports(self) -> str | None:
        tree, store = self._engine.tree, self._store
        version, (whole, changes) = tree.version, tree.since("reported", self._version)
        if not changes:
            self._version = version
            return None
        payloads = {
            f"{self._spec.status_base}/{path}": (
                f'{report[:-1]}, "boot_id": "{BOOT_ID}"}}'.encode() if report else b""
            )
            for path, report in changes
        }
        # The topics on the broker are noted in the store, to clear those of an earlier run too.
        known = set(store.notes.get(self._note, ()))
        if whole:
            payloads = dict.fromkeys(known, b"") | payloads
        self._remember(known | payloads.keys())
        refusal = await self._refusal_of([(t, payload, True) for t, payload in payloads.items()])
        self._version = 0 if refusal else version
        cleared = {topic for topic, payload in payloads.items() if not payload}
        self._remember((known | payloads.keys()) - cleared)
        return refusal

    def _remember(self, topics: set[str]) -> None:
        if len(topics) != len(self._store.notes.get(self._note, ())):
            self._store.note(self._note, sorted(topics))

    async def _refusal_of(self, messages: list[Message]) -> str | None:
        refusals = await self._send(Messages(messages))
        return sanitize(refusals[0].reason) if refusals else None
