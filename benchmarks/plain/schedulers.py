"""Schedulers with the core's interface, as far as the benchmark uses it. Times are in seconds."""

from abc import ABC, abstractmethod
from collections import defaultdict
from heapq import heappop, heappush, heapreplace


def _micros(seconds: float) -> int:
    return round(seconds * 1e6)


def _tick_after(now: int, interval: int) -> int:
    return now - now % interval + interval


class Plain(ABC):
    """Tracks which keys are running or woken. The subclasses differ in how they keep timers."""

    def __init__(self) -> None:
        self._intervals: list[int] = []
        self._overruns: list[int] = []
        # None while the key runs: one store then both ends the run and notes its time.
        self._finished: list[float | None] = []
        self._woken: set[int] = set()

    @abstractmethod
    def _join(self, key: int, interval: int, at: int) -> None: ...

    @abstractmethod
    def _ticks(self, now: int) -> list[int]:
        """Return the keys whose tick has come, and set their next one."""

    @abstractmethod
    def _next_tick(self) -> int: ...

    def add(self, interval: float, now: float) -> int:
        key, every = len(self._intervals), _micros(interval)
        self._intervals.append(every)
        self._overruns.append(0)
        self._finished.append(now)
        self._join(key, every, _tick_after(_micros(now), every))
        self._woken.add(key)
        return key

    def wake(self, key: int) -> None:
        self._woken.add(key)

    def finish_all(self, keys: list[int], now: float) -> None:
        finished = self._finished
        for key in keys:
            finished[key] = now

    def poll(self, now: float) -> tuple[list[int], list[int]]:
        finished = self._finished
        woken = [key for key in self._woken if finished[key] is not None]
        self._woken.difference_update(woken)
        due = []
        for key in self._ticks(_micros(now)):
            if finished[key] is None:
                self._overruns[key] += 1
            else:
                finished[key] = None
                due.append(key)
        for key in woken:
            if finished[key] is not None:
                finished[key] = None
                due.append(key)
        return due, []

    def next_deadline(self) -> float | None:
        finished = self._finished
        ready = any(finished[key] is not None for key in self._woken)
        return 0 if ready else self._next_tick() / 1e6

    def overruns(self, key: int) -> int:
        return self._overruns[key]

    def finished_at(self, key: int) -> float:
        return self._finished[key] or 0

    def _skip(self, keys: list[int], ticks: int) -> None:
        for key in keys:
            self._overruns[key] += ticks


class Heap(Plain):
    """A timer for each key, in a heap."""

    def __init__(self) -> None:
        super().__init__()
        self._heap: list[tuple[int, int]] = []

    def _join(self, key: int, interval: int, at: int) -> None:
        heappush(self._heap, (at, key))

    def _ticks(self, now: int) -> list[int]:
        heap, intervals, keys = self._heap, self._intervals, []
        while heap[0][0] <= now:
            at, key = heap[0]
            interval = intervals[key]
            if now - at >= interval:
                self._skip([key], (now - at) // interval)
            heapreplace(heap, (now - now % interval + interval, key))
            keys.append(key)
        return keys

    def _next_tick(self) -> int:
        return self._heap[0][0]


class Wheel(Plain):
    """A slot for each deadline. A key moves to its next slot at each tick."""

    def __init__(self) -> None:
        super().__init__()
        self._slots: defaultdict[int, list[int]] = defaultdict(list)

    def _join(self, key: int, interval: int, at: int) -> None:
        self._slots[at].append(key)

    def _ticks(self, now: int) -> list[int]:
        slots, intervals, keys = self._slots, self._intervals, []
        for at in [at for at in slots if at <= now]:
            late, slot = now - at, slots.pop(at)
            for key in slot:
                interval = intervals[key]
                if late < interval:
                    slots[at + interval].append(key)
                else:
                    self._skip([key], late // interval)
                    slots[_tick_after(now, interval)].append(key)
            keys += slot
        return keys

    def _next_tick(self) -> int:
        return min(self._slots)


class Groups(Plain):
    """The core's own design: the keys of one interval share one timer."""

    def __init__(self) -> None:
        super().__init__()
        self._members: dict[int, list[int]] = {}
        self._heap: list[tuple[int, int]] = []

    def _join(self, key: int, interval: int, at: int) -> None:
        if interval not in self._members:
            heappush(self._heap, (at, interval))
        self._members.setdefault(interval, []).append(key)

    def _ticks(self, now: int) -> list[int]:
        heap, keys = self._heap, []
        while heap[0][0] <= now:
            at, interval = heappop(heap)
            if skipped := (now - at) // interval:
                self._skip(self._members[interval], skipped)
            keys += self._members[interval]
            heappush(heap, (_tick_after(now, interval), interval))
        return keys

    def _next_tick(self) -> int:
        return self._heap[0][0]
