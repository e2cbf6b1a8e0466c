"""The requests that make up a poll, and the search for the tag that a device refuses."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Mapping
from operator import methodcaller
from typing import NamedTuple

from umhpy._config.specs import BridgeSpec
from umhpy._core import Backoff, Block, Table
from umhpy._devices.link import AnyDriver, AnyTags
from umhpy._plugin.driver import Reading, Result, Results
from umhpy._plugin.errors import TagError
from umhpy._util.backoff import new_backoff
from umhpy._util.text import sanitize

_RETRY_AFTER = 5.0
# Retries of refused tags must not delay the good ones much.
_RETRIES_PER_POLL = 4
_TIMEOUTS_BEFORE_IGNORING = 3
_MISSING = TagError("the driver gave no result for it")


class ReadRequest(NamedTuple):
    tags: AnyTags
    indexes: list[int]
    block: Block | None
    #: It has a driver read these tags.
    read: Callable[[AnyDriver], Awaitable[Results]]

    def put(self, results: Results, values: Table, time_ms: int, now: float) -> None:
        if isinstance(results, bytes):
            if not self.block:
                raise TypeError("read() gave bytes for tags that plan() gave no fields")
            values.put_block(self.block, results, time_ms, now)
            return
        for name, index in zip(self.tags, self.indexes, strict=True):
            put(values, index, results.get(name, _MISSING), time_ms, now)


def put(values: Table, index: int, result: Result, time_ms: int, now: float) -> None:
    if isinstance(result, Reading):
        stamp = time_ms if result.timestamp_ms is None else result.timestamp_ms
        values.put(index, result.value, result.uncertain and sanitize(result.uncertain), stamp, now)
    elif isinstance(result, TagError):
        values.fail([index], sanitize(str(result)), time_ms)
    else:
        values.put(index, result, None, time_ms, now)


def plan_requests(spec: BridgeSpec, names: Iterable[str]) -> list[AnyTags]:
    whole = spec.whole()
    tags = whole if (names := list(names)) == list(whole) else whole.part(names)
    parts = list(spec.driver.plan(tags))
    missing = set(tags)
    for part in parts:
        missing.difference_update(part)
    if missing or sum(map(len, parts)) != len(tags):
        raise ValueError("the driver's plan() must put each tag in exactly one call")
    return parts


class PollPlan:
    """The requests for the tags of one interval.

    A request that the device refuses is halved until the refused tag is found. That tag is retried
    now and then, and the others are read without it.
    """

    def __init__(self, spec: BridgeSpec, names: list[str], index_of: Mapping[str, int]) -> None:
        self._spec = spec
        self._index_of = index_of
        self._initial = self._make_requests(names)
        self.requests = list(self._initial)
        # Requests of one tag that were refused, each with the time of its next retry.
        self._refused: deque[tuple[float, ReadRequest]] = deque()
        self._needs_regrouping = False
        self._replies = 0
        # By a request's id: how often in a row it went unanswered, and `_replies` the last time.
        self._timeouts: dict[int, tuple[int, int]] = {}
        # By a request's id: the requests that the device ignores, with the back-off of each.
        self._ignored: dict[int, tuple[ReadRequest, Backoff]] = {}

    def next_poll(self, now: float) -> list[ReadRequest]:
        """The requests of one poll, in a list of the caller's own."""
        if self._needs_regrouping:
            self._regroup()
        requests = self.requests.copy()
        if not (self._refused or self._ignored):
            return requests
        for _ in range(min(len(self._refused), _RETRIES_PER_POLL)):
            if self._refused[0][0] <= now:
                _, request = self._refused.popleft()
                self._refused.append((now + _RETRY_AFTER, request))
                requests.append(request)
        requests.extend(
            [request for request, backoff in self._ignored.values() if backoff.ready(now)][:1]
        )
        return requests

    def is_ignored(self, request: ReadRequest) -> bool:
        return id(request) in self._ignored

    def unanswered(self, request: ReadRequest, now: float) -> bool:
        """Notes a timeout, and tells whether the device ignores only this request.

        Some devices do not answer at all when an address is wrong.
        """
        if not self.is_ignored(request):
            timeouts, replies = self._timeouts.get(id(request), (0, -1))
            timeouts += self._replies > replies
            self._timeouts[id(request)] = timeouts, self._replies
            if (at := self._position(request)) is None:
                return False
            del self.requests[at]
            if timeouts < _TIMEOUTS_BEFORE_IGNORING or not self.requests:
                # It goes last from now on, so the others can show whether the device is there.
                self.requests.append(request)
                return False
            self._ignored[id(request)] = request, new_backoff()
        # Each try holds up the others for a timeout, so the pauses grow fast.
        for _ in range(_TIMEOUTS_BEFORE_IGNORING):
            self._ignored[id(request)][1].fail(now)
        return True

    def refused(self, request: ReadRequest, now: float) -> list[ReadRequest]:
        """Returns the two halves to try in the request's place, or nothing if it has one tag."""
        self._replies += 1
        self._forget_timeouts_of(request)
        names, halves = list(request.tags), []
        if len(names) > 1:
            halves = self._make_requests(names[: len(names) // 2]) + self._make_requests(
                names[len(names) // 2 :]
            )
        if (at := self._position(request)) is not None:
            self.requests[at : at + 1] = halves
            if not halves:
                self._refused.append((now + _RETRY_AFTER, request))
                self._needs_regrouping = True
        return halves

    def answered(self, request: ReadRequest) -> None:
        self._replies += 1
        if self._timeouts:
            self._forget_timeouts_of(request)
        if self._refused and len(request.indexes) == 1 and self._position(request) is None:
            # A refused tag is accepted now. The device has changed, so the search starts over.
            self.requests, self._needs_regrouping = list(self._initial), False
            self._refused.clear()
            self._forget_timeouts()

    def _forget_timeouts_of(self, request: ReadRequest) -> None:
        if self._timeouts.pop(id(request), None) and self._ignored.pop(id(request), None):
            self.requests.append(request)

    def _forget_timeouts(self) -> None:
        self._timeouts.clear()
        self._ignored.clear()

    def _position(self, request: ReadRequest) -> int | None:
        return next((at for at, other in enumerate(self.requests) if other is request), None)

    def _regroup(self) -> None:
        """The search leaves many small requests. This joins them, except at refused tags."""
        refused = {name for _, request in self._refused for name in request.tags}
        runs: list[list[str]] = []
        for request in self._initial:
            runs.append([])
            for name in request.tags:
                if name in refused:
                    runs.append([])
                else:
                    runs[-1].append(name)
        self._forget_timeouts()
        self.requests = [request for run in runs if run for request in self._make_requests(run)]
        self._needs_regrouping = False

    def _make_requests(self, names: list[str]) -> list[ReadRequest]:
        requests = []
        for tags in plan_requests(self._spec, names) if names else ():
            indexes = list(map(self._index_of.__getitem__, tags))
            block = None
            if fields := tags.fields:
                block = Block(list(zip(indexes, map(fields.__getitem__, tags), strict=True)))
                # The core has its own copy. Keeping both would cost memory at 100,000 tags.
                tags.fields = None
            requests.append(ReadRequest(tags, indexes, block, methodcaller("read", tags)))
        return requests
