"""All that a plugin needs to add a protocol, an output, a worker type or a step of plans."""

from umhpy._core import BlockField, Messages, MqttSession, float32
from umhpy._plugin.blocking import BlockingDriver
from umhpy._plugin.context import GatewayContext, GatewayWorker, TagState, WriteResult
from umhpy._plugin.data import Batch, Record, Removal, Sample, Schema, TagInfo
from umhpy._plugin.driver import ConnectionSettings, Driver, Findings, Reading, Sink, Tags, Value
from umhpy._plugin.errors import (
    ConfigError,
    DeviceError,
    LinkError,
    NoSuchTag,
    OutcomeUnknown,
    TagError,
)
from umhpy._plugin.hooks import hookimpl
from umhpy._plugin.model import Duration, FilePath, Integer, LocalPath, Model
from umhpy._plugin.output import Output, OutputSettings, Received, Refusal, Session
from umhpy._plugin.step import Step, StepContext, StepFailed
from umhpy._plugin.tag import Tag
from umhpy._plugin.tag_list import TagListColumn
from umhpy._plugin.tag_list_format import TagListFile, TagListFormat, TagListRow
from umhpy._plugin.tls import ClientTls
from umhpy._plugin.traffic import TrafficSettings
from umhpy._plugin.typed_output import (
    BlockingOutput,
    DeadLetter,
    OutputContext,
    OutputGateway,
    TypedOutput,
    TypedOutputSettings,
)
from umhpy._plugin.writing import ValueType
from umhpy._util.request_timer import RequestTimer

__all__ = [
    "Batch",
    "BlockField",
    "BlockingDriver",
    "BlockingOutput",
    "ClientTls",
    "ConfigError",
    "ConnectionSettings",
    "DeadLetter",
    "DeviceError",
    "Driver",
    "Duration",
    "FilePath",
    "Findings",
    "GatewayContext",
    "GatewayWorker",
    "Integer",
    "LinkError",
    "LocalPath",
    "Messages",
    "Model",
    "MqttSession",
    "NoSuchTag",
    "OutcomeUnknown",
    "Output",
    "OutputContext",
    "OutputGateway",
    "OutputSettings",
    "Reading",
    "Received",
    "Record",
    "Refusal",
    "Removal",
    "RequestTimer",
    "Sample",
    "Schema",
    "Session",
    "Sink",
    "Step",
    "StepContext",
    "StepFailed",
    "Tag",
    "TagError",
    "TagInfo",
    "TagListColumn",
    "TagListFile",
    "TagListFormat",
    "TagListRow",
    "TagState",
    "Tags",
    "TrafficSettings",
    "TypedOutput",
    "TypedOutputSettings",
    "Value",
    "ValueType",
    "WriteResult",
    "float32",
    "hookimpl",
]
