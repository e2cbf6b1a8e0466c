"""Runs one step under its timeout, and implements the `StepContext` that the step uses."""

import asyncio
import contextlib
import uuid
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

from umhpy._plans.agent.service import AgentService
from umhpy._plans.gateway import Change
from umhpy._plans.messages import GRACE, AgentRejected, Result, Unreachable
from umhpy._plugin.driver import Value
from umhpy._plugin.names import mapped, one_segment
from umhpy._plugin.step import StepContext, StepFailed
from umhpy._runtime.actions import capture_error
from umhpy._runtime.deadlines import wait_or_cancel
from umhpy._util.errors import describe_exception, format_error
from umhpy._util.text import sanitize

_T = TypeVar("_T")
BackgroundTask = asyncio.Task[BaseException | None]

_RETRY_INTERVAL = 0.1


def _reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    has_message = isinstance(error, StepFailed | AgentRejected | Unreachable)
    return sanitize(str(error) or "it failed" if has_message else describe_exception(error))


class StepExecution(StepContext):
    def __init__(self, service: AgentService, index: int, background: list[BackgroundTask]) -> None:
        assert service.state
        plan = service.state.assignment
        self.index = index
        self.task = task = plan.steps[index]
        self.folder, self.gateway = service.host.folder, service.host.gateway
        self._service, self._output, self._background = service, service.output, background
        self._where = plan.stages[task.stage], plan.components[task.component]
        self._waiting_for = self._background_error = ""
        self._cancelled = asyncio.get_running_loop().create_future()

    def log(self, text: str) -> None:
        self._output.add(*self._where, text)

    def waiting_for(self, reason: str) -> None:
        self._waiting_for = reason

    async def keep(self, thing: AbstractAsyncContextManager[_T]) -> _T:
        entered: asyncio.Future[_T] = asyncio.get_running_loop().create_future()

        # One task both enters and exits it, as a task group inside it requires.
        async def hold() -> None:
            async with thing as value:
                entered.set_result(value)
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.Event().wait()

        holder = await self.start_background(hold)
        ends: list[asyncio.Future[Any]] = [entered, holder]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        if not entered.done():
            raise StepFailed(self._background_error)
        return entered.result()

    async def start_background(self, work: Callable[[], Awaitable[object]]) -> BackgroundTask:
        """Runs `work` until the plan has ended. If it raises earlier, the step has failed."""

        def ended(task: BackgroundTask) -> None:
            error = None if task.cancelled() or task.cancelling() else task.result()
            if error is not None:
                self._background_error = _reason(error)
                self.log(self._background_error)
                self._service.change(
                    lambda state: state.background_failed(self.index, self._background_error)
                )

        self._service.change(lambda state: state.replace(keeping=(*state.keeping, self.index)))
        self._background.append(task := asyncio.create_task(capture_error(work)))
        task.add_done_callback(ended)
        return task

    async def retry(self, request: Callable[[], Awaitable[_T]]) -> _T:
        """Repeats the request until it does not raise Unreachable."""
        while True:
            try:
                return await request()
            except Unreachable as error:
                self.waiting_for(str(error))
            await asyncio.sleep(_RETRY_INTERVAL)

    async def read(self, bridge: str, tag: str) -> Value:
        async def request() -> Value:
            state = await self.gateway.tag(one_segment(bridge), mapped(tag))
            if state.quality != "good" or state.value is None:
                raise Unreachable(f"{tag} is {state.quality}")
            return state.value

        return await self.retry(request)

    async def write(self, bridge: str, tag: str, value: Value | None) -> None:
        names = one_segment(bridge), mapped(tag)
        await self.retry(lambda: self.gateway.tag(*names))
        # The gateway carries out a request with this id once, however often it is sent.
        request: dict[str, object] = {"id": f"plan-{uuid.uuid4()}"}
        request |= {"clear": True} if value is None else {"value": value}
        self.waiting_for("the write has no result yet, and may still be carried out")
        answer = await self.gateway.write(*names, request)
        if answer["result"] not in ("confirmed", "acknowledged"):
            raise StepFailed(f"{answer['result']}: {answer['reason']}")

    @property
    def changes(self) -> tuple[Change, ...]:
        assert self._service.state
        return self._service.state.changes

    async def save_changes(self, *changes: Change) -> None:
        self._service.change(lambda state: state.replace(changes=changes))
        await self._save()

    def cancel_step(self) -> None:
        if not self._cancelled.done():
            self._cancelled.set_result(None)

    async def execute(self) -> Result:
        """Runs the step, and returns any failure as a result. Only cancellation is raised."""
        clock = asyncio.get_running_loop().time
        start, work = clock(), asyncio.create_task(capture_error(self._run))
        try:
            ends = [work, self._cancelled]
            await asyncio.wait(ends, timeout=self.task.timeout, return_when=asyncio.FIRST_COMPLETED)
            if work.done():
                error = work.result()
                reason = self._background_error if error is None else _reason(error)
            elif self._cancelled.done():
                reason = "it was cut short"
            else:
                reason = f"timed out after {self.task.timeout:g} s"
                reason += f": {self._waiting_for}" if self._waiting_for else ""
        finally:
            if work.cancel():
                await wait_or_cancel([work], clock() + GRACE + 1)
        seconds = round(clock() - start, 3)
        return Result(
            state="failed" if reason else "passed", reason=sanitize(reason), seconds=seconds
        )

    async def _run(self) -> None:
        # The step may start only once the disk says so, or a restart could run it twice.
        await self._save()
        await self._service.step_of(self.task).run(self)

    async def _save(self) -> None:
        try:
            await self._service.save()
        except OSError as error:
            raise StepFailed(f"cannot save the plan's state: {format_error(error)}") from None
