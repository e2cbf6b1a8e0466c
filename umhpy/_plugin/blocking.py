"""The driver API for libraries that block."""

import asyncio
import copy
import inspect
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property, partial, wraps
from typing import TYPE_CHECKING, Any

from umhpy._plugin.driver import Driver, DriverBase, Findings, Results, SettingsT, Tags, TagT, Value
from umhpy._plugin.errors import TagError
from umhpy._plugin.thread import LinkThread
from umhpy._util.capabilities import overrides

_CALLS = ("connect", "close", "read", "write", "ping", "read_singly", "discover", "browse")
_Method = Callable[..., Any]

# At run time it is a Driver. A type checker must not know, or it would refuse each plain `def`.
if TYPE_CHECKING:
    _Base = DriverBase
else:
    _Base = Driver


class BlockingDriver(_Base[SettingsT, TagT]):
    """A Driver whose methods are plain `def`. They run on the link's own thread, one at a time.

    A call that is cancelled before it has begun never runs, nor does a write that has expired.
    One that has begun runs on: its result is dropped, and the next call waits for it. After any
    error but a TagError or DeviceError a reply may still be on its way, so the link is reopened.

    In `write`, `tags.expires_at` is on the clock of `time.monotonic`. `__init__` and the class
    methods run on the event loop, and must not block. There is no `subscribe`.
    """

    def __init_subclass__(cls, **keys: Any) -> None:
        super().__init_subclass__(**keys)
        if overrides(cls, Driver.subscribe):
            raise TypeError(f"{cls.__name__} is a BlockingDriver, and so cannot subscribe")
        for name in _CALLS:
            method = getattr(cls, name)
            if method is getattr(Driver, name) or hasattr(method, "_is_on_thread"):
                continue
            if inspect.iscoroutinefunction(method):
                raise TypeError(f"{cls.__name__}.{name} must be a plain def, not async")
            setattr(cls, name, _on_thread(name, method))

    def interrupt(self) -> None:
        """Optional: makes a running call return, as `socket.shutdown` does, so `close` can run.

        It alone is called from another thread, when the link is closed in the middle of a call.
        """

    @cached_property
    def _link_thread(self) -> LinkThread:
        device = type(self), self.settings.endpoint or self.settings
        return LinkThread(f"umhpy {type(self).__name__}", device)

    if TYPE_CHECKING:
        # The methods as a plugin defines them. Driver's docstrings state their contracts.

        @abstractmethod
        def connect(self) -> None: ...

        @abstractmethod
        def close(self) -> None: ...

        @abstractmethod
        def read(self, tags: Tags[SettingsT, TagT]) -> Results: ...

        def ping(self, tags: Tags[SettingsT, TagT]) -> None: ...

        def write(self, tags: Tags[SettingsT, TagT], name: str, value: Value) -> None: ...

        def read_singly(self, tags: Tags[SettingsT, TagT]) -> Results: ...

        def discover(
            self, tags: Tags[SettingsT, TagT]
        ) -> Mapping[str, Mapping[tuple[str, ...], TagT] | TagError]: ...

        def browse(self, options: Any, progress: Callable[[str, int, int], None]) -> Findings: ...


def _on_thread(name: str, method: _Method) -> _Method:
    @wraps(method)
    def call(driver: BlockingDriver[Any, Any], *arguments: Any, **keys: Any) -> Any:
        thread, work = driver._link_thread, partial(method, driver, *arguments, **keys)
        if thread.is_current:
            # One of the driver's methods calls another, or that of its base class.
            return work()
        if name == "close":
            return thread.close(work, driver.interrupt)
        if name == "write":
            return thread.call(_unless_expired(partial(method, driver), *arguments, **keys))
        return thread.call(work)

    call._is_on_thread = True  # type: ignore[attr-defined]
    return call


def _unless_expired(write: _Method, tags: Tags[Any, Any], name: str, value: Value) -> _Method:
    # Another thread cannot read the event loop's clock: uvloop's stands still while it waits.
    tags = copy.copy(tags)
    tags.expires_at += time.monotonic() - asyncio.get_running_loop().time()

    def work() -> None:
        if time.monotonic() >= tags.expires_at:
            raise TagError("it expired while an earlier call was waited for, and was not sent")
        write(tags, name, value)

    return work
