"""Workers that a test steers through their config."""

import asyncio
import contextlib
import functools
import itertools
from dataclasses import dataclass, field

from umhpy import Child, Running, Stopped, Supervisor, Worker, testing


def virtual(test):
    """Makes a plain test of a coroutine function. It runs in virtual time and may leak no task."""

    @functools.wraps(test)
    def plain(*args, **kwargs):
        async def main():
            errors = []
            asyncio.get_running_loop().set_exception_handler(lambda _, c: errors.append(c))
            await test(*args, **kwargs)
            assert asyncio.all_tasks() == {asyncio.current_task()}
            assert not errors

        testing.run(main())

    return plain


def now():
    return asyncio.get_running_loop().time()


def gaps(times):
    return [b - a for a, b in itertools.pairwise(times)]


async def forever():
    await asyncio.Event().wait()


async def ignore_cancellation(times=1):
    """Hangs, and goes on hanging after that many cancellations."""
    for _ in range(times):
        with contextlib.suppress(asyncio.CancelledError):
            await forever()
    await forever()


class InspectedSupervisor(Supervisor):
    def __init__(self, worker, config=None):
        super().__init__(worker, config, watchdog=None)

    def __getitem__(self, path):
        return self.reports()[path]

    def states(self):
        return {path: report.state for path, report in self.reports().items()}

    def degraded(self):
        return {path for path, report in self.reports().items() if report.health == "degraded"}

    async def reaches(self, state, path="root", within=60):
        return await testing.until(lambda: self.states().get(path) == state, within=within)


@dataclass(eq=False)
class Script:
    """What a `ScriptedWorker` does. Tests change it in place, which is no change of config."""

    verdict: object = field(default_factory=lambda: Running("fine"))
    children: dict = field(default_factory=dict)
    #: A coroutine function for any of observe, act, run and close.
    hooks: dict = field(default_factory=dict)
    calls: list = field(default_factory=list)
    worker: object = None

    def times(self, what):
        return [at for name, at in self.calls if name == what]

    async def play(self, what):
        self.calls.append((what, now()))
        if hook := self.hooks.get(what):
            await hook()


class ScriptedWorker(Worker):
    async def observe(self):
        script = self.config
        script.worker = self
        verdict = script.verdict
        await script.play("observe")
        return verdict

    def children(self, s):
        return s.config.children

    @staticmethod
    def decide(s):
        return s.children.verdict(s.seen)

    async def act(self):
        await self.config.play("act")

    async def close(self):
        await self.config.play("close")


class WithDataLoop(ScriptedWorker):
    async def run(self):
        await self.config.play("run")
        await forever()


class WithStopCycles(ScriptedWorker):
    """It stops once its script's verdict is `Stopped`."""

    @staticmethod
    def decide_stop(s):
        return s.seen if s.seen.do or s.seen.health != "healthy" else Running("not yet")


def worker_class(kind=ScriptedWorker, /, **attributes):
    return type(kind.__name__, (kind,), attributes)


def parent_of(kind=ScriptedWorker, /, **scripts):
    return Script(children={name: Child(kind, script) for name, script in scripts.items()})


def sleeping(seconds):
    return lambda: asyncio.sleep(seconds)


def raising(error):
    async def hook():
        raise error

    return hook


STOPPED = Stopped("off")
