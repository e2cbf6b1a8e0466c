from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, TypeAlias, final

from umhpy._plugin.data import PublishedType, Quality, TagInfo

__all__ = [
    "Backoff",
    "BatchDecoder",
    "Block",
    "BlockField",
    "Calculator",
    "Downsampler",
    "History",
    "Messages",
    "MqttSession",
    "Program",
    "ProgramBuilder",
    "QualityCounts",
    "Renderer",
    "RowUpgrader",
    "Rule",
    "Sample",
    "Scheduler",
    "SparkplugCodec",
    "StateTree",
    "Table",
    "WatchdogTimer",
    "decode_opcua_changes",
    "encode_message",
    "encode_record",
    "encode_snapshot",
    "encode_tombstones",
    "float32",
    "join_messages",
    "release_free_memory",
    "split_row",
    "time_range",
    "use_one_heap",
]

_Facet: TypeAlias = Literal["desired", "observed", "reported"]
_Value: TypeAlias = bool | int | float | str
_Point: TypeAlias = tuple[int, _Value | None, str | None]
_Message: TypeAlias = tuple[str, bytes, bool]

@final
class Scheduler:
    def __new__(cls, shift_size: int | None = None) -> Self:
        """Keys of one interval tick together, or in shifts of `shift_size` spread over it."""
    def add(self, interval: float, now: float) -> int: ...
    def retime(self, key: int, interval: float, now: float) -> None: ...
    def remove(self, key: int) -> None: ...
    def wake(self, key: int) -> None: ...
    def wake_at(self, key: int, at: float) -> None: ...
    def stale_at(self, key: int, at: float) -> None: ...
    def finish(self, key: int, now: float) -> bool:
        """Returns whether that has changed `next_deadline`."""
    def finish_all(self, keys: list[int], now: float) -> None: ...
    def poll(self, now: float) -> tuple[list[int], list[int]]:
        """The keys that are due, and those that have gone stale."""
    def next_deadline(self) -> float | None: ...
    def overruns(self, key: int) -> int: ...
    def finished_at(self, key: int) -> float: ...

@final
class Backoff:
    def __new__(cls, seed: int) -> Self: ...
    def fail(self, now: float) -> float:
        """Notes a failed attempt, and returns the time of the next one."""
    def reset(self) -> None: ...
    def ready(self, now: float) -> bool: ...

@final
class StateTree:
    def __new__(cls) -> Self: ...
    @property
    def version(self) -> int: ...
    def get(self, facet: _Facet, path: str) -> str | None: ...
    def set(self, facet: _Facet, path: str, value: str | None) -> bool: ...
    def replace(self, facet: _Facet, values: Sequence[tuple[str, str]]) -> None: ...
    def since(self, facet: _Facet, version: int) -> tuple[bool, list[tuple[str, str | None]]]:
        """Whether this is the whole facet, and each changed path with its value, or None."""

@final
class WatchdogTimer:
    def __new__(cls, naps: int, seconds: int) -> Self: ...
    def feed(self) -> None: ...

@final
class BlockField:
    """Where a value lies in a block of bytes, and how it is coded."""

    def __new__(
        cls,
        kind: Literal["bool", "uint", "int", "float", "bcd", "text"],
        offset: int,
        size: int,
        *,
        swap_bytes: bool = False,
        swap_words: bool = False,
        bits: tuple[int, int] | None = None,
        invalid: Sequence[int] = ...,
        power: BlockField | None = None,
    ) -> Self: ...
    @staticmethod
    def custom(offset: int, size: int, decode: Callable[[bytes], _Value]) -> BlockField:
        """A field of a type that the core lacks. A ValueError of `decode` makes its tag bad."""

    @property
    def offset(self) -> int: ...
    @property
    def size(self) -> int: ...
    def decode(self, block: bytes) -> _Value:
        """The value in `block`. Raises ValueError with the reason if it holds none."""

@final
class Block:
    def __new__(cls, fields: Sequence[tuple[int, BlockField]]) -> Self: ...

@final
class Rule:
    def __new__(
        cls,
        scale: tuple[int, int, int] | None,
        clamp: tuple[float, float] | None,
        deadband: float,
        names: dict[int, str] | None,
        required: tuple[PublishedType, Sequence[str | int]] | None = None,
        *,
        deadband_share: float = 0.0,
        default_name: str | None = None,
        invert: bool = False,
    ) -> Self:
        """`required` is a model's type and values. A value that does not fit them is bad."""
    def convert(self, raw: object) -> _Value | None: ...

@final
class QualityCounts:
    """How many tags have each quality."""

    @property
    def unread(self) -> int: ...
    @property
    def good(self) -> int: ...
    @property
    def uncertain(self) -> int: ...
    @property
    def bad(self) -> int: ...

@final
class Table:
    def __new__(
        cls, schema: int, rules: Sequence[Rule], heartbeat: float, always: bool, computed: int = 0
    ) -> Self:
        """The last `computed` tags are computed, and the others are the device's."""
    def put_block(self, block: Block, data: bytes, time_ms: int, now: float) -> None: ...
    def put(
        self, index: int, raw: object, uncertain: str | None, time_ms: int, now: float
    ) -> None: ...
    def put_named(
        self,
        results: Iterable[tuple[str, object]],
        index_of: Mapping[str, int],
        reading: type,
        other: Callable[[int, Any], object],
        time_ms: int,
        now: float,
    ) -> None:
        """`reading` is the class `Reading`. `other` gets each result that is not a good one."""
    def absorb(self, chunk: bytes, now: float) -> None:
        """Takes in a chunk from a table of the same tags that has converted, and not filtered."""
    def absorb_stored(self, batch: bytes, now: float) -> None:
        """Takes in a batch of the log, without its records and removals."""
    def fail(self, indexes: Sequence[int] | None, why: str, time_ms: int) -> None:
        """Makes these tags bad, or all of the device's."""
    def confirm(self, indexes: Sequence[int], time_ms: int, now: float) -> None: ...
    def announce(self, time_ms: int, values: bool) -> None: ...
    def adopt(self, earlier: Table, indexes: Sequence[int | None]) -> None:
        """`indexes` has the place here of each tag of `earlier`, if its state is taken over."""
    def take(self) -> tuple[bytes, int] | None:
        """What is new for the store, and how many values that holds."""
    def counts(self, *, with_computed: bool = False) -> QualityCounts: ...
    def checked_at(self, index: int) -> float | None:
        """When the device last gave or confirmed the tag's value, on the event loop's clock."""
    def ranks(self) -> bytes:
        """For each tag, 0 if it is unread, 1 if good, 2 if uncertain and 3 if bad."""
    def first_bad(self) -> tuple[int, str] | None: ...
    def get(self, index: int) -> tuple[_Value | None, int | None, str]:
        """The tag's last value that was not bad, its time, and the quality now."""

@final
class Program:
    """Formulas as nodes, of which each comes after those that it uses."""

    def inputs_of(self, node: int) -> list[str]:
        """The names of the nodes that it uses."""

@final
class ProgramBuilder:
    """Each method adds a node named `bridge.tag`, and returns its number.

    A `tree` is what `_config/formulas/parse.py` makes, with the nodes of its inputs. An `identity`
    is two hashes: of the node's kind and window, and of its input's source. They decide what
    remains of an earlier state.
    """

    def __new__(cls) -> Self: ...
    def input(self, name: str) -> int: ...
    def expr(self, name: str, tree: tuple[object, Sequence[int]]) -> int: ...
    def counter(
        self,
        name: str,
        tree: tuple[object, Sequence[int]],
        identity: tuple[int, int | None],
        wrap: float | None,
    ) -> int: ...
    def rate(
        self,
        name: str,
        tree: tuple[object, Sequence[int]],
        identity: tuple[int, int | None],
        per_seconds: float,
        over_seconds: int,
    ) -> int: ...
    def window(
        self,
        name: str,
        tree: tuple[object, Sequence[int]],
        identity: tuple[int, int | None],
        statistic: str,
        window: int | Callable[[int], tuple[int, int]],
        is_running: bool,
        wrap: float | None,
    ) -> int:
        """`window` is a length in ms, or gives the start and end of the window around a time."""
    def alarm(
        self,
        name: str,
        tree: tuple[object, Sequence[int]],
        identity: tuple[int, int | None],
        until: object,
        delay_ms: int,
    ) -> int: ...
    def describe(self, node: int) -> tuple[str, list[int]]:
        """Its name, and the nodes of its inputs."""
    def require(self, node: int, kind: str, values: Sequence[str | int]) -> None:
        """Makes a result bad unless it has this type and, if there are any, one of these values."""
    def build(self) -> Program: ...

@final
class Calculator:
    """Runs a program. It knows each bridge by a number below `bridges`."""

    def __new__(
        cls,
        program: Program,
        bridges: int,
        earlier: Calculator | None,
        saved: dict[str, bytes],
        time_ms: int,
        now: float,
    ) -> Self:
        """Each state comes from `earlier`, or else from what `flush` has returned for its name."""
    def connect_inputs(
        self,
        bridge: int,
        table: Table,
        inputs: Sequence[tuple[int, int, int]],
        max_silence: float,
        now: float,
    ) -> None:
        """Takes each input's node, its index in the table, and its interval in ms."""
    def connect_results(
        self, bridge: int, table: Table, results: Sequence[tuple[int, int]]
    ) -> None:
        """Takes each computed tag's node, and its index in the table."""
    def fail(self, nodes: Sequence[int], why: str | None) -> None:
        """Makes these inputs bad or, without a reason, unread."""
    def copy_inputs(self, bridge: int) -> None:
        """Takes the present values of a table that was just connected."""
    def add_chunk(self, bridge: int, chunk: bytes) -> None: ...
    def advance(self, time_ms: int, now: float) -> None:
        """Moves the time on. Call it before `end_poll`, `acknowledge` and `shelve`."""
    def end_poll(self, bridge: int, interval_ms: int | None) -> None:
        """Evaluates what the chunks have changed among the tags of this interval, or of any."""
    def tick(self, time_ms: int, now: float) -> None:
        """Samples rates, looks for inputs that are out of date, and makes heartbeats."""
    def flush(
        self, now: float, is_stopping: bool = False
    ) -> tuple[list[int], list[tuple[str, bytes]]]:
        """Puts the results into the tables. Returns their bridges, and the changed states."""
    def causes(self, bridge: int) -> list[tuple[str, str, str, int]]:
        """For each origin of bad results: its name, the first such tag, why, and how many."""
    def unread(self, bridge: int) -> int:
        """How many of its computed tags wait for an input's first value."""
    def alarm(self, node: int) -> tuple[str, int | None, int | None]:
        """Its state, when that began, and until when it is shelved."""
    def acknowledge(self, node: int) -> None: ...
    def shelve(self, node: int, for_ms: int) -> None:
        """0 ends the shelving."""

@final
class History:
    def __new__(cls, indexes: dict[int, int], from_ms: int, to_ms: int, spans: int) -> Self:
        """Takes the tag's index in each schema that has it. With 0 spans, nothing is thinned."""
    def feed(self, row: bytes) -> list[_Point]:
        """What is final after this row: each time with its value or its quality."""
    def stop(self, time_ms: int) -> list[_Point]:
        """Notes that a run of the gateway has ended, and returns what is final after that."""
    def finish(self) -> list[_Point]:
        """The rest, after the last row."""

def time_range(row: bytes) -> tuple[int, int] | None:
    """The earliest and latest time of the row's entries."""

def decode_opcua_changes(
    data: bytes, start: int, changes: list[tuple[int, tuple[Any, int, int | None]]], most: int
) -> int:
    """Decodes the MonitoredItemNotifications from `start` on, for as long as each has one number.

    It appends `(handle, (value, status, timestamp_ms))` to `changes`, up to a length of `most`, and
    returns where they end in `data`.
    """

def release_free_memory() -> None:
    """Has the C library give the pages that are free back to the operating system."""

def use_one_heap() -> None:
    """Has the threads that start from now on share the C library's main heap."""

def float32(value: float) -> float:
    """The number that a person means by this single-precision float."""

def encode_message(
    output: str, topic: str, payload: bytes, correlation: bytes, time_ms: int
) -> bytes:
    """A chunk with one finished message, for the named output or, with an empty name, for all."""

def encode_tombstones(schema_id: int, indexes: Sequence[int], time_ms: int) -> bytes:
    """A chunk that says that these tags of a schema have left the config."""

def encode_record(
    schema_id: int,
    name: str,
    id: str,  # noqa: A002
    time_ms: int,
    fields: Mapping[str, _Value],
    contract: str = "_record",
) -> bytes:
    """A chunk with one record. Stage it under the bridge of that schema, as one value.

    Raises ValueError if a field is called `id` or `timestamp_ms`, or has no publishable value.
    """

@final
class Sample:
    """A tag's value at one time, or the fact that the tag is bad at that time."""

    def __new__(
        cls,
        tag: TagInfo,
        timestamp_ms: int,
        value: _Value | None,
        quality: Quality = "good",
        reason: str | None = None,
    ) -> Self: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...
    @property
    def tag(self) -> TagInfo: ...
    @property
    def timestamp_ms(self) -> int: ...
    @property
    def value(self) -> _Value | None:
        """None exactly when the quality is bad."""
    @property
    def quality(self) -> Quality: ...
    @property
    def reason(self) -> str | None:
        """Why the quality is not good."""

def split_row(row: bytes) -> list[tuple[int, bytes]]:
    """The row's batches with their schema ids, without stored messages. Raises ValueError."""

@final
class BatchDecoder:
    """Decodes the batches of one schema."""

    def __new__(cls, schema_id: int, tags: Sequence[TagInfo | None]) -> Self:
        """`tags` is in the schema's order, with None for each tag that is to be left out."""
    def decode(
        self, batch: bytes
    ) -> tuple[
        list[Sample], list[tuple[TagInfo, int]], list[tuple[str, str, str, int, dict[str, _Value]]]
    ]:
        """The batch's samples, removals and records. Raises ValueError if it is damaged.

        A removal is a tag and a time. A record is a contract, name, id, time and fields.
        """

@final
class RowUpgrader:
    """Turns the data of format 1 rows into that of format 2, by marking uncertain values.

    Pass it every row whose checksum is right, oldest first, and then the staged chunks. Save
    `state()` in the same transaction as the rows so far. After a crash, make a new upgrader with
    that state and go on with the next row.

    Data without an uncertain value comes back unchanged, and need not be written again. Other
    data needs a new checksum, and keeps its count of values. ValueError means that the data or its
    schema is damaged: leave that row as it is.
    """

    def __new__(cls, schema_text: Callable[[int], str | None], state: str | None = None) -> Self:
        """`schema_text` returns the stored JSON of a schema id, in either format."""
    def upgrade_row(self, data: bytes) -> bytes: ...
    def upgrade_chunk(self, chunk: bytes) -> bytes: ...
    def state(self) -> str:
        """Which tags are uncertain at this point of the log, as JSON."""

@final
class Messages:
    """A sequence of `(topic, payload, retain)`."""

    def __new__(cls, messages: Sequence[_Message]) -> Self: ...
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> _Message: ...
    def select(self, indexes: Sequence[int]) -> Messages: ...
    def __iter__(self) -> Iterator[_Message]: ...

def join_messages(runs: Sequence[Messages]) -> Messages: ...
def encode_snapshot(table: Table, time_ms: int, values: bool) -> bytes:
    """A batch with each tag's quality and, with `values`, its value under the time it was read."""

@final
class Downsampler:
    """Reduces rows of the log to one value of each tag a period. Damage raises ValueError."""

    def __new__(cls, period_ms: int, functions: Sequence[str]) -> Self:
        """Aggregate `k` of tag `i` gets the index `tags + i * len(functions) + k`."""
    def missing_schemas(self, row: bytes) -> list[int]:
        """The schemas that must be added after `advance`, before the row is fed."""
    def add_schema(self, schema_id: int, bridge: str, tags: Sequence[tuple[int, str]]) -> None:
        """Each tag is a key, under which it keeps its state in a later schema, and a mode."""
    def ends_period(self, time_ms: int) -> bool:
        """Whether a row of this time would end a period."""
    def has_waiting(self) -> bool:
        """Whether the end of the period may have anything to send."""
    def advance(self, time_ms: int) -> bytes:
        """Moves on to a row's time. Gives what the periods that end there have to send."""
    def interrupt(self) -> None:
        """Nothing is known of the time after the last row, as when the gateway was off."""
    def feed(self, row: bytes) -> bytes:
        """Takes a row after `advance`. Gives the part of it that passes at once."""
    def checkpoint(self) -> bytes:
        """The numbers that last into this period, as a row to feed before the first `advance`."""

@final
class Renderer:
    """Turns rows into the messages of one output. Its length is the number of its schemas."""

    def __new__(
        cls,
        output: str | None,
        wants_record: Callable[[str], bool],
        wants_stored: Callable[[str], bool],
        *,
        batched: bool,
        retain: bool,
        labelled: bool,
    ) -> Self:
        """The functions are asked about the topic of each record, and of each stored message."""
    def __len__(self) -> int: ...
    def clear(self) -> None: ...
    def add_schema(
        self,
        schema_id: int,
        base: str,
        bridge: str,
        tags: Sequence[tuple[str, str, str, bool] | None],
        has_batches: bool,
    ) -> None:
        """Each tag is a name, contract, unit and whether to render its quality, or else None."""
    def add_whole_schema(self, schema_id: int, base: str, bridge: str, tags: str) -> bool:
        """Takes all tags, from the JSON of a stored schema. False if it cannot read that."""
    def stored_messages(self, row: bytes) -> Messages:
        """Only the row's stored messages. Raises ValueError if the row is damaged."""
    def missing_schemas(self, row: bytes) -> list[int]:
        """The schemas that must be added before the row is rendered."""
    def render(
        self, row: bytes, max_count: int, max_size: int, with_stored: bool
    ) -> list[tuple[Messages, list[tuple[str, str]], int]]:
        """The row's messages in parts, each with its labels (if it is `labelled`) and its bytes.

        Raises ValueError if the row is damaged.
        """

@final
class SparkplugCodec:
    """Encodes Sparkplug B payloads under one birth. A payload is a `header`, then metrics."""

    def __new__(cls) -> Self: ...
    def declare(self, metrics: Sequence[tuple[Sample, str, int | None, int]]) -> bytes:
        """Adds metrics to the birth, each as its current sample, name, alias and datatype.

        The datatype is Int64, UInt64, Double, Boolean or String. If it cannot hold the value
        exactly, the metric is null and bad.
        """
    def encode(
        self,
        samples: Sequence[Sample],
        start: int,
        mode: Literal["live", "historical", "changes"],
        max_size: int,
    ) -> tuple[bytes, int]:
        """The metrics of a data message from `start` on, and the index of the first sample left.

        It stops at `max_size` bytes, unless it has no metric yet, and at a value that fits no
        metric of the birth. A bad sample without a metric is skipped. `changes` is like `live`,
        but leaves out each value that was the last one born or sent live. `historical` leaves it
        out only if its time is the same too.
        """
    @staticmethod
    def header(timestamp_ms: int, seq: int | None) -> bytes: ...
    @staticmethod
    def decode(
        payload: bytes, max_metrics: int
    ) -> list[tuple[str | None, int | None, int | None, int | None, str, _Value | None]]:
        """Each metric of a command: its name, alias, timestamp, datatype, kind and value.

        The kind is `int` or `long` for the unsigned bits of those fields, and `plain` for any
        other value. It is `null`, `historical` or `other` if there is none. Raises ValueError.
        """

@final
class MqttSession:
    """The client's side of one MQTT connection, without the socket."""

    def __new__(
        cls,
        client_id: str,
        *,
        keep_alive: int,
        v5: bool = True,
        username: str | None = None,
        password: str | None = None,
        will: _Message | None = None,
    ) -> Self: ...
    @property
    def accepted(self) -> bool:
        """Whether the broker has accepted the connection."""
    @property
    def blocked_on(self) -> int:
        """How many acknowledgements are outstanding while further messages wait, else 0."""
    @property
    def in_flight(self) -> int:
        """How many messages take a place in the window."""
    @property
    def keep_alive(self) -> int:
        """The longest silence that the broker allows, in seconds. 0 is no limit."""
    @property
    def retains(self) -> bool:
        """While it is False, no message has the retain flag. The broker may set it to False."""
    @retains.setter
    def retains(self, retains: bool) -> None: ...
    @property
    def dropped(self) -> int:
        """How many incoming messages were dropped, because 10,000 or 4 MB were waiting."""
    @property
    def max_packet_size(self) -> int:
        """The most bytes that the broker has said it takes in a packet, or else a huge number."""
    def publish_at_most_once(self, topic: str, payload: bytes) -> None:
        """Sends a message at QoS 0 with the next `exchange`. Raises ValueError if too large."""
    def ping(self) -> None:
        """Queues a PINGREQ."""
    def progress(self, ticket: int) -> tuple[int, list[tuple[int, str, bool]]]:
        """How many of an unsettled ticket's first messages are answered, and its refusals."""
    def publish(self, messages: Messages, *, urgent: bool = False) -> int:
        """Queues messages at QoS 1, and returns their ticket."""
    def exchange(
        self, received: bytes
    ) -> tuple[bytes, list[tuple[int, list[tuple[int, str, bool]]]]]:
        """Takes in the broker's bytes; gives the bytes to send and the tickets now settled.

        Each ticket comes with its refusals: the message's index, the reason, and whether that
        is for good. Raises ConnectionError when the session is over.
        """
    def subscribe(self, filters: Sequence[str]) -> int:
        """Subscribes at QoS 1, and returns a ticket as `publish` does."""
    def inbox(self) -> list[tuple[str, bytes | None, bool, str | None, bytes | None]]:
        """Takes the messages that have come, each as the arguments of a `Received`."""
    def next_received(self) -> tuple[str, bytes | None, bool, str | None, bytes | None] | None:
        """Like `inbox`, but takes only the oldest message."""
    def goodbye(self) -> bytes:
        """The packet that ends the session without the last will."""
