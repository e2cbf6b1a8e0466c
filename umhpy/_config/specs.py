"""A config that has passed every check. A part that has not changed stays the same object."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from umhpy._config.bulk import having, once_per_object
from umhpy._config.data_model import DataModel, ModelField
from umhpy._config.memo import Memo
from umhpy._config.models import (
    ApiSettings,
    FleetSettings,
    PlanSettings,
    ProcessSettings,
    ReadSettings,
    RecordSettings,
    StoreSettings,
    WriteSettings,
)
from umhpy._config.offline import OfflineHours
from umhpy._config.problems import Problem
from umhpy._config.tag_types import published_type
from umhpy._plugin.data import PublishedType
from umhpy._plugin.driver import ConnectionSettings, Driver, Tags
from umhpy._plugin.model import Model
from umhpy._plugin.output import BaseOutputSettings
from umhpy._plugin.tag import Tag
from umhpy._plugin.typed_output import OutputType
from umhpy._plugin.writing import WriteRule
from umhpy._runtime.worker import Worker

if TYPE_CHECKING:
    from umhpy._config.formula_settings import AlarmSettings, ComputedSettings
    from umhpy._config.program import Program

ROOT = "umh/v1"
_T = TypeVar("_T")


def topic_of(base: str, contract: str, name: str) -> str:
    return f"{base}/{contract}/{name.replace('.', '/')}"


class Formula(NamedTuple):
    """How a computed tag or an alarm gets its values."""

    #: `alarm`, or the key that holds the text, such as `expr` or `counter`.
    kind: str
    text: str
    #: None for a plain expression, which has no state.
    settings: "ComputedSettings | AlarmSettings | None"
    type: PublishedType | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class BridgeSpec:
    name: str
    #: A hash of the bridge's keys and tag lists. It changes when they do.
    fingerprint: str
    protocol: str
    driver: type[Driver[Any, Any]]
    active: bool
    process: str | None = None
    #: The levels of its topics up to the contract.
    #: The start of its topics: `umh/v1/` and its location in the plant.
    base: str
    contract: str
    connection: ConnectionSettings
    read: ReadSettings
    write: WriteSettings = field(default_factory=WriteSettings)
    offline: OfflineHours | None
    #: The tags by their mapped name, which is the name as topics spell it. The device's come
    #: first, and then the computed ones.
    tags: dict[str, Tag] = field(repr=False)
    #: The names as they were typed, where mapping has changed them.
    originals: dict[str, str] = field(repr=False)
    #: The formulas of the computed tags and alarms among `tags`.
    computed: dict[str, Formula] = field(default_factory=dict, repr=False)

    records: dict[str, RecordSettings] = field(default_factory=dict, repr=False)
    model: DataModel | None = field(default=None, repr=False)
    #: The rows and columns of its tag lists that were ignored.
    notes: tuple[Problem, ...] = ()
    #: What is accepted, but could mean something else than it is taken to.
    warnings: tuple[Problem, ...] = ()

    @cached_property
    def writable(self) -> dict[str, WriteRule]:
        return {
            name: rule for name in having("write", self.tags) if (rule := self.tags[name].write)
        }

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The tags below each name that stands for several, as an array's does."""
        groups: dict[str, list[str]] = {}
        for name in self.tags:
            parent = name
            while parent := parent.rpartition(".")[0]:
                groups.setdefault(parent, []).append(name)
        return groups

    @cached_property
    def intervals(self) -> tuple[float, ...]:
        """The intervals at which its device's tags are polled."""
        own = set(map(attrgetter("interval"), self.device_tags.values()))
        return tuple({interval or self.read.interval for interval in own})

    @cached_property
    def device_tags(self) -> dict[str, Tag]:
        if not self.computed:
            return self.tags
        return {name: tag for name, tag in self.tags.items() if name not in self.computed}

    def with_device_tags(self, tags: dict[str, Tag], originals: dict[str, str]) -> Self:
        """The bridge with the tags that its device has listed."""
        computed = {name: self.tags[name] for name in self.computed}
        return replace(self, tags=tags | computed if computed else tags, originals=originals)

    def without_computed(self) -> Self:
        return replace(self, tags=self.device_tags, computed={}) if self.computed else self

    def is_on_device(self, name: str) -> bool:
        """Whether the tag's values come from this bridge's device."""
        return name not in self.computed

    def can_be_asked(self, name: str) -> bool:
        """Whether the device gives the tag's present value on request."""
        return self.is_on_device(name) and not self.driver.is_send_only

    def published_type(self, name: str) -> PublishedType | None:
        """The type of the tag's values, if that is known."""
        if name in self.computed:
            return self.computed[name].type
        return published_type(self.driver, self.whole(), name)

    def for_device_tags(self, work: Callable[[str], _T]) -> list[_T]:
        """The result for each of their names. `work` may use the name only to ask the driver."""
        if self.driver.ignores_tag_names:
            return once_per_object(work, self.device_tags)
        return [work(name) for name in self.device_tags]

    def model_field(self, name: str) -> ModelField | None:
        return self.model.fields.get(name) if self.model else None

    def topic(self, name: str) -> str:
        return topic_of(self.base, self.tags[name].contract or self.contract, name)

    @cached_property
    def topics(self) -> list[str]:
        """The topic of each tag, in order. They take much memory, so a gateway uses `topic`."""
        base, contract = self.base, self.contract
        return [topic_of(base, tag.contract or contract, name) for name, tag in self.tags.items()]

    def whole(self) -> Tags[Any, Any]:
        return Tags(self.connection, self.device_tags, self.read.interval)

    def by_interval(self, names: Iterable[str]) -> dict[float, list[str]]:
        if len(self.intervals) == 1 and not self.computed:
            return dict.fromkeys(self.intervals, group) if (group := list(names)) else {}
        groups: dict[float, list[str]] = defaultdict(list)
        tags, usual = self.tags, self.read.interval
        for name in names:
            groups[tags[name].interval or usual].append(name)
        return dict(groups)


@dataclass(frozen=True, eq=False, kw_only=True)
class OutputSpec:
    name: str
    fingerprint: str
    kind: OutputType
    settings: BaseOutputSettings
    #: The gateway's name.
    gateway: str
    client_id: str
    #: The levels of the status topics up to a worker's path.
    status_base: str


@dataclass(frozen=True, eq=False, kw_only=True)
class WorkerSpec:
    fingerprint: str
    kind: type[Worker[Any, Any]]
    settings: Model


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Config:
    name: str
    data_dir: Path
    api: ApiSettings
    store: StoreSettings
    outputs: dict[str, OutputSpec]
    bridges: dict[str, BridgeSpec]
    workers: dict[str, WorkerSpec]
    #: The child processes that active bridges name.
    processes: dict[str, ProcessSettings]
    plans: PlanSettings
    #: By a worker's path: the entries whose plugin is installed, but cannot be used.
    unusable: dict[str, Problem]
    secrets: frozenset[str]
    models: dict[str, DataModel] = field(default_factory=dict)
    #: The formulas of all bridges, if there are any.
    program: "Program | None" = None
    fleet: FleetSettings | None = None
    #: A short hash of the files, by which people tell whether gateways run the same config.
    files_hash: str = ""
    memo: Memo = field(default_factory=Memo)

    @cached_property
    def warnings(self) -> list[Problem]:
        of_tags = dict.fromkeys(each for spec in self.bridges.values() for each in spec.warnings)
        return [*of_tags, *(self.program.warnings if self.program else ())]

    def desired(self) -> dict[str, str]:
        """Maps each worker's path to a text that changes when its part of the config does."""
        # A secret does not show in a repr.
        api, tokens = self.api, [other.token for other in self.api.tokens.values()]
        secrets = hash((api.token, api.tls and api.tls.key_password, *tokens))
        desired = {"store": repr(self.store), "api": f"{api!r} {secrets}", "plan": repr(self.plans)}
        desired |= {f"processes/{name}": repr(limits) for name, limits in self.processes.items()}
        if self.fleet:
            desired["fleet"] = self.fleet.source
        for section in ("outputs", "bridges", "workers"):
            specs = getattr(self, section).items()
            desired |= {f"{section}/{name}": spec.fingerprint for name, spec in specs}
        return desired | {path: problem.cause for path, problem in self.unusable.items()}

    def unusable_in(self, section: str) -> set[str]:
        return {path.partition("/")[2] for path in self.unusable if path.startswith(f"{section}/")}


def link_settings(settings: ConnectionSettings) -> dict[str, object]:
    """What bridges that share a link must agree on."""
    return {key: value for key, value in settings if key not in settings.per_device}
