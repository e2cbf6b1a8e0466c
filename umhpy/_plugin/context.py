"""What a plugin's worker can do with the gateway that it runs in."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

from umhpy._plugin.data import Batch, Quality, TagInfo
from umhpy._plugin.driver import Value
from umhpy._runtime.worker import ConfigT, SeenT, Worker


@dataclass(frozen=True, slots=True, kw_only=True)
class TagState:
    """A tag's current value. A tag that has not been read yet is bad."""

    #: None exactly when the quality is bad.
    value: Value | None
    quality: Quality
    #: Why the quality is not good.
    reason: str | None = None
    #: The value's timestamp. It stays the same for as long as the value does not change.
    timestamp_ms: int | None = None
    #: How long ago the device last gave or confirmed the value.
    unchecked_ms: int | None = None


@dataclass(frozen=True, slots=True)
class WriteResult:
    #: One of confirmed, acknowledged, failed, unknown, rejected, expired and superseded.
    result: str
    reason: str

    @property
    def succeeded(self) -> bool:
        """Whether the device has accepted the value."""
        return self.result in ("confirmed", "acknowledged")


class GatewayContext(ABC):
    """Call its methods on the event loop's thread. Names are given as they stand in topics."""

    @abstractmethod
    def tags(self, bridge: str | None = None) -> Iterator[TagInfo]:
        """The tags of one bridge, or of all. Raises LookupError for an unknown bridge."""

    @abstractmethod
    def read(self, bridge: str, tag: str) -> TagState:
        """The tag's current value, without asking the device. Raises LookupError."""

    @abstractmethod
    def follow(self, after: int | None = None) -> AsyncIterator[Batch]:
        """The batches that are stored from now on, or after an earlier batch's `position`.

        The store does not keep rows for a follower as it does for an output.
        """

    @abstractmethod
    async def write(
        self,
        bridge: str,
        tag: str,
        value: Value | None,
        *,
        request_id: str | None = None,
        timestamp_ms: int | None = None,
    ) -> WriteResult:
        """Writes under the same rules as a request from a broker. None clears a hold.

        A command needs a `request_id`, and runs only once for each. Cancelling this call does not
        take the request back. Raises LookupError for an unknown bridge or a malformed tag name.
        """


class GatewayWorker(Worker[ConfigT, SeenT]):
    """A worker type that uses the gateway's tags. It writes under its name in `workers`."""

    #: The gateway sets it before `__init__` runs.
    gateway: GatewayContext
