"""The driver API: one class for a protocol."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, Sequence, ValuesView
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

from pydantic import Field

from umhpy._core import BlockField
from umhpy._plugin.errors import TagError
from umhpy._plugin.model import Duration, Model
from umhpy._plugin.names import mapped
from umhpy._plugin.tag import Tag
from umhpy._plugin.tag_list import TagListColumn
from umhpy._plugin.writing import ValueType

Value = bool | int | float | str


class ConnectionSettings(Model):
    """A bridge's `connection`. A driver's subclass adds the keys of its protocol."""

    #: The keys in which bridges that share a link may differ.
    per_device: ClassVar[frozenset[str]] = frozenset({"timeout", "check_interval"})

    timeout: Duration = Field(1.0, ge=0.001, le=600, description="How long a reply may take.")
    connect_timeout: Duration = Field(
        3.0, ge=0.001, le=600, description="How long connecting may take."
    )
    check_interval: Duration = Field(
        10.0, ge=1, description="After this long without a request, one is sent as a check."
    )

    @property
    def endpoint(self) -> str | None:
        """Bridges with the same endpoint share a link. It is shown, so it must hold no secret."""
        return None

    @property
    def device(self) -> str | None:
        """Names the device, if an endpoint has several. A held value is dropped if it changes."""
        return self.endpoint


SettingsT = TypeVar("SettingsT", bound=ConnectionSettings)
TagT = TypeVar("TagT", bound=Tag)


@dataclass(slots=True)
class Reading:
    """A value with the device's own time, or with the reason why it is uncertain."""

    value: Value
    timestamp_ms: int | None = None
    uncertain: str | None = None


class Tags(Mapping[str, TagT], Generic[SettingsT, TagT]):
    """Some of one bridge's tags, by name, that are read in one call of the driver."""

    __slots__ = (
        "_tags",
        "bridge",
        "duration",
        "expires_at",
        "fields",
        "interval",
        "request",
        "settings",
        "timeout",
    )

    def __init__(
        self, settings: SettingsT, tags: Mapping[str, TagT], interval: float = 1.0
    ) -> None:
        #: The settings of this bridge, which on a shared link are not the driver's own.
        self.settings = settings
        #: All tags of the bridge.
        self.bridge = self._tags = tags
        #: The bridge's `read.interval`, for the tags that have none of their own.
        self.interval = interval
        self.request: Any = None
        self.fields: Mapping[str, BlockField] | None = None
        self.timeout = settings.timeout
        self.duration = 0.0
        #: For a write: the time on the event loop's clock after which it must not be sent.
        self.expires_at = math.inf

    def part(
        self,
        names: Iterable[str],
        *,
        request: object = None,
        fields: Mapping[str, BlockField] | None = None,
        timeout: float | None = None,
        duration: float = 0.0,
    ) -> Self:
        """The named tags as one call. `request` is any object that tells `read` what to send.

        With `fields`, `read` may return the reply's bytes and leave decoding to the core.
        `timeout` replaces that of the settings. `duration` is the least time for which the call
        occupies the link, from which `umhpy check` works out whether the link is fast enough.
        """
        bridge = self.bridge
        tags: Mapping[str, TagT] = {name: bridge[name] for name in names}
        # One call often takes all tags, and then needs no dict of its own.
        if len(tags) == len(bridge) and list(tags) == list(bridge):
            tags = bridge
        part = type(self)(self.settings, tags, self.interval)
        part.bridge, part.request, part.fields = bridge, request, fields
        part.timeout, part.duration = timeout or self.settings.timeout, duration
        return part

    def named(self, name: str) -> TagT | None:
        """The bridge's tag that a config calls `name`, as when one tag refers to another."""
        return self.bridge.get(mapped(name))

    def __getitem__(self, name: str) -> TagT:
        return self._tags[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tags)

    def __len__(self) -> int:
        return len(self._tags)

    # The inherited views would call `__getitem__` for each tag.
    def items(self) -> ItemsView[str, TagT]:
        return self._tags.items()

    def values(self) -> ValuesView[TagT]:
        return self._tags.values()


Result = Value | Reading | TagError
Results = Mapping[str, Result] | bytes


class Sink(Protocol):
    """Where a subscription puts what it gets.

    Its methods raise RuntimeError off the event loop. A library's own thread passes values on
    with `loop.call_soon_threadsafe`.
    """

    @property
    def state(self) -> dict[str, Any]:
        """Optional: what a call of `subscribe` leaves for the bridge's next one to go on with.

        It outlasts reconnects, and edits that leave `connection` as it is. While it holds anything,
        any change of the tags cancels the call, and brings one new call for all of them. That may
        begin before the cancelled one has ended.
        """

    @property
    def is_closed(self) -> bool:
        """Whether the call is about to be cancelled. From then on `put` drops what it is given."""

    def put(self, results: Iterable[tuple[str, Result]]) -> None:
        """Takes one batch, by tag name and oldest first; a tag may be in it several times.

        It also says that the subscription is alive and that all else is unchanged, so call it
        with nothing for a keep-alive. After 8 s without a call the bridge is degraded.
        """

    def put_unconfirmed(self, results: Iterable[tuple[str, Result]]) -> None:
        """Like `put`, but it says nothing about the other tags, so they get no heartbeat.

        Use it when a keep-alive proves only that the link works, or while more changes are waiting.
        """

    async def rescan(self) -> None:
        """Has `discover` run again. If that changes this call's tags, the call is cancelled."""

    def poll(self, names: Iterable[str]) -> None:
        """Sets the tags that the gateway polls with `read`, replacing any earlier list."""

    def lost(self, values: int) -> None:
        """Counts values that are known to have been dropped on the way."""

    def note(self, text: str) -> None:
        """Adds a few words to the flow's reason, such as how many tags are monitored."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Findings:
    """What `umhpy browse` has found."""

    #: `lines` are printed, and `data` is printed instead under `--json`.
    lines: Sequence[str]
    data: Mapping[str, object]
    #: For `--write`: each tag's keys by its name.
    tags: Mapping[str, Mapping[str, Value]]
    #: False makes the command exit with 1.
    found: bool = True


class DriverBase(ABC, Generic[SettingsT, TagT]):
    """The part of a Driver or a BlockingDriver that does no I/O."""

    settings_model: ClassVar[type[ConnectionSettings]] = ConnectionSettings
    tag_model: ClassVar[type[Tag]] = Tag
    #: The tag list columns that this protocol adds, or reads in its own way.
    tag_list_columns: ClassVar[Sequence[TagListColumn]] = ()
    #: True if the device cannot be asked, and only sends. Formulas, records and followers then take
    #: a tag's last value, however old, until the driver makes the tag bad.
    is_send_only: ClassVar[bool] = False
    #: True if `describe` and `value_type` give the same for all tags with the same keys, whatever
    #: their names. They are then asked about only one of those.
    ignores_tag_names: ClassVar[bool] = False
    #: What `umhpy check` advises when the planned requests do not fit on the link.
    overload_advice: ClassVar[str] = "lengthen the intervals, or read fewer tags"
    #: What `umhpy read --verify` advises when `read` and `read_singly` disagree.
    verify_advice: ClassVar[str] = "make the requests smaller until they agree"
    #: For `umhpy browse`: the schemes of the `url` setting, and the command's further options.
    schemes: ClassVar[tuple[str, ...]] = ()
    browse_model: ClassVar[type[Model]] = Model
    #: The protocol's own folder in `data_dir`, set before `connect`. It may not exist yet.
    folder: Path

    def __init__(self, settings: SettingsT) -> None:
        self.settings = settings

    @classmethod
    def check(cls, tags: Tags[SettingsT, TagT]) -> Mapping[str, str]:
        """Says, by name, what is wrong with tags in view of the settings and of each other."""
        return {}

    @classmethod
    def plan(cls, tags: Tags[SettingsT, TagT]) -> Iterable[Tags[SettingsT, TagT]]:
        """Divides tags among calls of `read`, each tag in exactly one. It does no I/O."""
        return [tags]

    @classmethod
    def describe(cls, tags: Tags[SettingsT, TagT], name: str) -> Mapping[str, Value]:
        """Where the tag really is and how it is read, as columns for `umhpy check`."""
        return {"address": tags[name].address}

    @classmethod
    def source_topics(cls, tags: Tags[SettingsT, TagT]) -> Mapping[str, str]:
        """For a driver that reads from a broker: each tag's topic, with slashes, by its name.

        A config is refused if one of them is a topic that the gateway itself publishes to.
        """
        return {}

    @classmethod
    def value_type(cls, tags: Tags[SettingsT, TagT], name: str) -> ValueType | None:
        """Optional: what the tag holds, so that a write is converted and checked beforehand.

        Raise a TagError if that cannot be said yet. It does no I/O.
        """
        return None


class Driver(DriverBase[SettingsT, TagT]):
    """One open link. A new instance is made for each attempt to connect.

    `connect`, `read`, `write` and `ping` run one at a time, and are cancelled when they time out.
    `discover` and `subscribe` run beside them, and keep their own deadlines. An OSError counts as
    a LinkError, and a TimeoutError as a silent device.
    """

    @abstractmethod
    async def connect(self) -> None:
        """Opens the link."""

    @abstractmethod
    async def close(self) -> None:
        """Closes the link. Also called after `connect` has failed or was cancelled."""

    @abstractmethod
    async def read(self, tags: Tags[SettingsT, TagT]) -> Results:
        """Asks the device. Returning, or raising a TagError, says that it has answered."""

    async def ping(self, tags: Tags[SettingsT, TagT]) -> None:
        """Optional: gets any reply from the device. `tags` is the first planned call, or empty."""
        raise NotImplementedError

    async def write(self, tags: Tags[SettingsT, TagT], name: str, value: Value) -> None:
        """Optional: sends a raw value, and never twice. `tags` is the planned call for the tag.

        Return when the device has accepted it, and raise a TagError if it has surely refused.
        After any other error the outcome counts as unknown; OutcomeUnknown says so without failing
        the device. A driver that waits or asks before it sends must raise a TagError instead, once
        `tags.expires_at` has passed.
        """
        raise NotImplementedError

    async def read_singly(self, tags: Tags[SettingsT, TagT]) -> Results:
        """Optional, for `umhpy read --verify`: like `read`, by the smallest requests there are."""
        raise NotImplementedError

    async def discover(
        self, tags: Tags[SettingsT, TagT]
    ) -> Mapping[str, Mapping[tuple[str, ...], TagT] | TagError]:
        """Optional: the tags that take the place of configured ones, as only the device knows.

        Under a configured name go the names below it, as the device spells them; `()` is the
        tag itself. A tag that is left out stays as it is. This is asked on each new link, then
        every `read.rescan`, and every few seconds while there is a TagError in the answer.
        Tags that were listed earlier outlast a TagError, unless it is a NoSuchTag.
        """
        raise NotImplementedError

    async def subscribe(self, tags: Tags[SettingsT, TagT], sink: Sink) -> None:
        """Optional, in place of polling: feeds `sink` until it is cancelled, or raises."""
        raise NotImplementedError

    async def browse(self, options: Any, progress: Callable[[str, int, int], None]) -> Findings:
        """Optional: explores the device, and only reads. `options` is a `browse_model`.

        `progress` takes what is being done, the steps done, and the steps in all or 0.
        """
        raise NotImplementedError

    async def browse_shared(
        self,
        settings: SettingsT,
        options: Any,
        progress: Callable[[str, int, int], None],
        turn: Callable[[], AbstractAsyncContextManager[None]],
    ) -> Findings:
        """Optional: like `browse`, on a link that running bridges use. `settings` are the device's.

        It runs beside the other calls. A request that needs the link to itself is sent within
        `async with turn()`. Without this method, the console asks to stop those bridges first.
        """
        raise NotImplementedError
