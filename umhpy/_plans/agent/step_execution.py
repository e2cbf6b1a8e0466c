"""Running one step, and what it can use meanwhile."""

import asyncio
import contextlib
import uuid
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

from umhpy._plans.agent.service import AgentService
from umhpy._plans.gateway import Change
from umhpy._plans.messages import GRACE, Refusal, Result, Unreachable
from umhpy._plugin.driver import Value
from umhpy._plugin.names import mapped, one_segment
from umhpy._plugin.step import StepContext, StepFailed
from umhpy._runtime.actions import capture_error
from umhpy._runtime.deadlines import wait_or_cancel
from umhpy._util.errors import describe_exception, format_error
from umhpy._util.text import sanitize

_T = TypeVar("_T")
Work = asyncio.Task[BaseException | None]

_LOOK_EVERY = 0.1


def _reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    is_worded = isinstance(error, StepFailed | Refusal | Unreachable)
    return sanitize(str(error) or "it failed" if is_worded else describe_exception(error))


class StepExecution(StepContext):
    def __init__(self, post: AgentService, index: int, kept: list[Work]) -> None:
        assert post.record
        plan = post.record.assignment
        self.index = index
        self.task = task = plan.steps[index]
        self.folder, self.gateway = post.site.folder, post.site.gateway
        self._post, self._output, self._kept = post, post.output, kept
        self._where = plan.stages[task.stage], plan.components[task.component]
        self._waiting_for = self._broken = ""
        self._cut = asyncio.get_running_loop().create_future()

    def log(self, text: str) -> None:
        self._output.add(*self._where, text)

    def waiting_for(self, reason: str) -> None:
        self._waiting_for = reason

    async def keep(self, thing: AbstractAsyncContextManager[_T]) -> _T:
        entered: asyncio.Future[_T] = asyncio.get_running_loop().create_future()

        # A task of its own enters and leaves it, which a task group inside it depends on.
        async def hold() -> None:
            async with thing as value:
                entered.set_result(value)
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.Event().wait()

        holder = await self.leave_running(hold)
        ends: list[asyncio.Future[Any]] = [entered, holder]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        if not entered.done():
            raise StepFailed(self._broken)
        return entered.result()

    async def leave_running(self, work: Callable[[], Awaitable[object]]) -> Work:
        """`work` is cancelled when the plan has ended. If it raises before, the step has failed."""

        def ended(task: Work) -> None:
            error = None if task.cancelled() or task.cancelling() else task.result()
            if error is not None:
                self._broken = _reason(error)
                self.log(self._broken)
                self._post.change(lambda record: record.broken(self.index, self._broken))

        self._post.change(lambda record: record.but(keeping=(*record.keeping, self.index)))
        self._kept.append(task := asyncio.create_task(capture_error(work)))
        task.add_done_callback(ended)
        return task

    async def patiently(self, ask: Callable[[], Awaitable[_T]]) -> _T:
        """Asks until it does not raise Unreachable."""
        while True:
            try:
                return await ask()
            except Unreachable as error:
                self.waiting_for(str(error))
            await asyncio.sleep(_LOOK_EVERY)

    async def read(self, bridge: str, tag: str) -> Value:
        async def ask() -> Value:
            state = await self.gateway.tag(one_segment(bridge), mapped(tag))
            if state.quality != "good" or state.value is None:
                raise Unreachable(f"{tag} is {state.quality}")
            return state.value

        return await self.patiently(ask)

    async def write(self, bridge: str, tag: str, value: Value | None) -> None:
        names = one_segment(bridge), mapped(tag)
        await self.patiently(lambda: self.gateway.tag(*names))
        # Under one id, the gateway carries it out once however often it is asked.
        request: dict[str, object] = {"id": f"plan-{uuid.uuid4()}"}
        request |= {"clear": True} if value is None else {"value": value}
        self.waiting_for("the write has no result yet, and may still be carried out")
        answer = await self.gateway.write(*names, request)
        if answer["result"] not in ("confirmed", "acknowledged"):
            raise StepFailed(f"{answer['result']}: {answer['reason']}")

    @property
    def changes(self) -> tuple[Change, ...]:
        assert self._post.record
        return self._post.record.changes

    async def remember(self, *changes: Change) -> None:
        self._post.change(lambda record: record.but(changes=changes))
        await self._save()

    def cut_short(self) -> None:
        if not self._cut.done():
            self._cut.set_result(None)

    async def play(self) -> Result:
        """Raises nothing but its own cancellation."""
        clock = asyncio.get_running_loop().time
        start, work = clock(), asyncio.create_task(capture_error(self._run))
        try:
            ends = [work, self._cut]
            await asyncio.wait(ends, timeout=self.task.timeout, return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                error = work.result()
                reason = self._broken if error is None else _reason(error)
            elif self._cut.done():
                reason = "it was cut short"
            else:
                reason = f"timed out after {self.task.timeout:g} s"
                reason += f": {self._waiting_for}" * bool(self._waiting_for)
        finally:
            if work.cancel():
                await wait_or_cancel([work], clock() + GRACE + 1)
        seconds = round(clock() - start, 3)
        return Result(
            state="failed" if reason else "passed", reason=sanitize(reason), seconds=seconds
        )

    async def _run(self) -> None:
        # The record says that it has begun. Only once that is on the disk may it do so.
        await self._save()
        await self._post.step_of(self.task).run(self)

    async def _save(self) -> None:
        try:
            await self._post.save()
        except OSError as error:
            raise StepFailed(f"cannot keep the plan's record: {format_error(error)}") from None
