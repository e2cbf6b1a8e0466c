"""The calls that make up a poll, and finding the tag at fault when a device refuses one."""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from umhpy._config.specs import BridgeSpec
from umhpy._core import Backoff, Block, Table
from umhpy._devices.link import AnyTags
from umhpy._plugin.driver import Reading, Result, Results
from umhpy._plugin.errors import TagError
from umhpy._util.backoff import new_backoff
from umhpy._util.text import sanitize

_RETRY_AFTER = 5.0
# Tags at fault must not crowd out the good ones.
_RETRIES_A_POLL = 4
_STRIKES = 3
_MISSING = TagError("the driver gave no result for it")


class ReadRequest(NamedTuple):
    tags: AnyTags
    indexes: list[int]
    block: Block | None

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
    tags = spec.whole().part(names)
    parts = list(spec.driver.plan(tags))
    if sorted(name for part in parts for name in part) != sorted(tags):
        raise ValueError("the driver's plan() must put each tag in exactly one call")
    return parts


class PollPlan:
    """The calls for the tags of one interval."""

    def __init__(self, spec: BridgeSpec, names: list[str], index_of: Mapping[str, int]) -> None:
        self._spec = spec
        self._index_of = index_of
        self._whole = self._calls(names)
        self.calls = list(self._whole)
        self._at_fault: deque[tuple[float, ReadRequest]] = deque()
        self._found_fault = False
        self._answers = 0
        # By a call's id: how often in a row it went unanswered, and `_answers` the last time.
        self._strikes: dict[int, tuple[int, int]] = {}
        # By a call's id: those that alone go unanswered, and when each is tried again.
        self._ignored: dict[int, tuple[ReadRequest, Backoff]] = {}

    def next_poll(self, now: float) -> deque[ReadRequest]:
        if self._found_fault:
            self._regroup()
        calls = deque(self.calls)
        for _ in range(min(len(self._at_fault), _RETRIES_A_POLL)):
            if self._at_fault[0][0] <= now:
                _, call = self._at_fault.popleft()
                self._at_fault.append((now + _RETRY_AFTER, call))
                calls.append(call)
        calls.extend([call for call, backoff in self._ignored.values() if backoff.ready(now)][:1])
        return calls

    def is_ignored(self, call: ReadRequest) -> bool:
        return id(call) in self._ignored

    def unanswered(self, call: ReadRequest, now: float) -> bool:
        """Tells whether this is about the call alone. Some devices ignore a wrong address."""
        if not self.is_ignored(call):
            strikes, answers = self._strikes.get(id(call), (0, -1))
            strikes += self._answers > answers
            self._strikes[id(call)] = strikes, self._answers
            if (at := self._position(call)) is None:
                return False
            del self.calls[at]
            if strikes < _STRIKES or not self.calls:
                # Last from now on, so that the others can show whether the device is there.
                self.calls.append(call)
                return False
            self._ignored[id(call)] = call, new_backoff()
        # Each try holds up the others for a timeout, so the pauses grow fast.
        for _ in range(_STRIKES):
            self._ignored[id(call)][1].fail(now)
        return True

    def refused(self, call: ReadRequest, now: float) -> list[ReadRequest]:
        """What to try in the call's place. Nothing, once it is down to one tag."""
        self._heard(call)
        names, halves = list(call.tags), []
        if len(names) > 1:
            halves = self._calls(names[: len(names) // 2]) + self._calls(names[len(names) // 2 :])
        if (at := self._position(call)) is not None:
            self.calls[at : at + 1] = halves
            if not halves:
                self._at_fault.append((now + _RETRY_AFTER, call))
                self._found_fault = True
        return halves

    def answered(self, call: ReadRequest) -> None:
        self._heard(call)
        if self._at_fault and len(call.indexes) == 1 and self._position(call) is None:
            # The device has changed, so all that was learnt about it is in doubt.
            self.calls, self._found_fault = list(self._whole), False
            self._at_fault.clear()
            self._forget_silences()

    def _heard(self, call: ReadRequest) -> None:
        self._answers += 1
        if self._strikes.pop(id(call), None) and self._ignored.pop(id(call), None):
            self.calls.append(call)

    def _forget_silences(self) -> None:
        self._strikes.clear()
        self._ignored.clear()

    def _position(self, call: ReadRequest) -> int | None:
        return next((at for at, other in enumerate(self.calls) if other is call), None)

    def _regroup(self) -> None:
        """The search leaves many small calls. Only the cuts at the faulty tags are needed."""
        faulty = {name for _, call in self._at_fault for name in call.tags}
        runs: list[list[str]] = []
        for call in self._whole:
            runs.append([])
            for name in call.tags:
                if name in faulty:
                    runs.append([])
                else:
                    runs[-1].append(name)
        self._forget_silences()
        self.calls = [call for run in runs if run for call in self._calls(run)]
        self._found_fault = False

    def _calls(self, names: list[str]) -> list[ReadRequest]:
        calls = []
        for tags in plan_requests(self._spec, names) if names else ():
            indexes = [self._index_of[name] for name in tags]
            block = None
            if fields := tags.fields:
                block = Block([(self._index_of[name], fields[name]) for name in tags])
                # The core has its own copy. At 100,000 tags a second one would show.
                tags.fields = None
            calls.append(ReadRequest(tags, indexes, block))
        return calls
