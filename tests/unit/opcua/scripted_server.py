"""An OPC UA server without a socket or security, whose replies a test can hold back and alter.

asyncua encodes the bodies. The chunks are made here, so that any of their fields can be wrong.
"""

import asyncio
import contextlib
import struct
from collections import deque
from dataclasses import dataclass

from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.ua.ua_binary import nodeid_from_binary, struct_from_binary, struct_to_binary

from umhpy.plugin import Reading, Tags
from umhpy.plugins.opcua import session, wire
from umhpy.plugins.opcua.address import NodeName
from umhpy.plugins.opcua.client import OpcUaClient
from umhpy.plugins.opcua.handshake import NO_SECURITY
from umhpy.plugins.opcua.settings import OpcUaSettings
from umhpy.plugins.opcua.tag import Leaf, OpcUaTag

SETTINGS = OpcUaSettings(url="opc.tcp://127.0.0.1", security="none")
CHANNEL = 5
_STANDARD = {ua.ObjectIds.Server_NamespaceArray: ["ua", "plant"]}


def tags(*names):
    """A tag for each of these nodes."""
    template = Leaf.template(OpcUaTag(address="i=1"))
    leaves = {name: template.with_keys({"node": NodeName(1, name), "member": ()}) for name in names}
    return Tags(SETTINGS, leaves)


@dataclass
class Reply:
    service: str
    request: int
    body: bytes
    kind: bytes = b"MSG"


class Server:
    """It is also the transport of the client's latest connection."""

    def __init__(self):
        self.values = {"a": 1, "b": 2}
        self.token_ms, self.session_ms = 3_600_000, 30_000.0
        self.token, self.sequence = 0, 0
        #: It is given each reply, and may be replaced.
        self.answer = self.send
        #: The service of each request so far.
        self.asked = []
        #: The Publish requests that wait, and the handles of the monitored nodes.
        self.publishes, self.handles = deque(), {}
        self._protocol = None

    async def connect(self, factory, *_):
        self._protocol = factory()
        self._protocol.connection_made(self)

    def is_closing(self):
        return False

    def get_write_buffer_size(self):
        return 0

    def close(self): ...

    def write(self, data):
        if data.startswith(b"HEL"):
            self.deliver(b"ACKF" + struct.pack("<6I", 28, 0, 65535, 65535, 0, 0))
        elif not data.startswith(b"CLO"):
            reader = wire.Reader(data, at=12)
            reader.take(len(NO_SECURITY) + 16 if data.startswith(b"OPN") else 8)
            number, body = reader.u32(), data[reader.at :]
            kind = ua.ObjectIdNames[nodeid_from_binary(Buffer(body)).Identifier].split("_")[0]
            self.asked.append(service := kind.removesuffix("Request"))
            if service == "Publish":
                self.publishes.append(number)
            else:
                request = struct_from_binary(getattr(ua, kind), Buffer(body))
                self.answer(self.reply(service, number, self._respond(service, request)))

    def deliver(self, data):
        asyncio.get_running_loop().call_soon(self._protocol.data_received, data)

    def reply(self, service, number, response):
        response.ResponseHeader.RequestHandle = number
        kind = b"OPN" if service == "OpenSecureChannel" else b"MSG"
        return Reply(service, number, struct_to_binary(response), kind)

    def chunk(self, reply, flag=b"F", *, channel=CHANNEL, token=None, step=1):
        self.sequence += step
        if reply.kind == b"OPN":
            security = wire.text(NO_SECURITY) + 2 * wire.NOTHING
        else:
            security = wire.u32(token or self.token)
        rest = security + struct.pack("<II", self.sequence, reply.request) + reply.body
        return reply.kind + flag + struct.pack("<II", 12 + len(rest), channel) + rest

    def send(self, reply):
        self.deliver(self.chunk(reply))

    async def publish(self, sequence, sent_at, **changes):
        """Answers a Publish request, with changes or as a keep-alive. `sent_at` is in seconds."""
        items = [
            ua.MonitoredItemNotification(self.handles[name], ua.DataValue(ua.Variant(value)))
            for name, value in changes.items()
        ]
        response, time = ua.PublishResponse(), ua.win_epoch_to_datetime(10**17 + sent_at * 10**7)
        parts = [ua.DataChangeNotification(items)] if items else []
        response.Parameters.SubscriptionId = 1
        response.Parameters.NotificationMessage = ua.NotificationMessage(sequence, time, parts)
        self.answer(self.reply("Publish", self.publishes.popleft(), response))
        await asyncio.sleep(0.01)

    def _respond(self, service, request):
        asked = getattr(request, "Parameters", None)
        response = getattr(ua, f"{service}Response")()
        login = ua.UserTokenPolicy("anyone", ua.UserTokenType.Anonymous)
        match service:
            case "OpenSecureChannel":
                self.token += 1
                token = response.Parameters.SecurityToken
                token.ChannelId, token.TokenId = CHANNEL, self.token
                token.RevisedLifetime = self.token_ms
            case "GetEndpoints":
                endpoint = ua.EndpointDescription(SecurityPolicyUri=NO_SECURITY)
                endpoint.SecurityMode = ua.MessageSecurityMode.None_
                endpoint.UserIdentityTokens = [login]
                response.Endpoints = [endpoint]
            case "CreateSession":
                response.Parameters.RevisedSessionTimeout = self.session_ms
            case "Read":
                known, ids = _STANDARD | self.values, [n.NodeId for n in asked.NodesToRead]
                response.Results = [
                    ua.DataValue(ua.Variant(known.get(n.Identifier, 0))) for n in ids
                ]
            case "Write":
                response.Results = [ua.StatusCode()]
            case "CreateSubscription":
                response.Parameters = ua.CreateSubscriptionResult(1, 1000.0, 30, 1)
            case "CreateMonitoredItems":
                for item in asked.ItemsToCreate:
                    name, handle = item.ItemToMonitor.NodeId, item.RequestedParameters.ClientHandle
                    self.handles[name.Identifier] = handle
                    response.Results.append(ua.MonitoredItemCreateResult(RevisedQueueSize=30))
            case "DeleteMonitoredItems":
                response.Results = [ua.StatusCode() for _ in asked.MonitoredItemIds]
            case "Republish":
                response = ua.ServiceFault()
                code = ua.StatusCode(ua.StatusCodes.BadMessageNotAvailable)
                response.ResponseHeader.ServiceResult = code
        return response


class Sink:
    is_closed = False

    def __init__(self):
        self.state, self.values, self.dropped = {}, [], 0

    def put(self, results):
        self.values += [(n, r.value if isinstance(r, Reading) else r) for n, r in results]

    put_unconfirmed = put

    def lost(self, values):
        self.dropped += values

    def poll(self, names): ...
    def note(self, text): ...


@contextlib.asynccontextmanager
async def connected(server):
    """Gives the driver's client, with an open session."""
    asyncio.get_running_loop().create_connection = server.connect
    client = OpcUaClient(SETTINGS, None)
    try:
        await client.open()
        yield client
    finally:
        await client.close()
        session._interrupted.clear()


@contextlib.asynccontextmanager
async def subscribed(server, *names):
    """Gives the sink of a subscription to these nodes. Its `error` tells how the call ended."""
    async with connected(server) as client:
        task = asyncio.create_task(client.subscribe(tags(*names), sink := Sink()))
        await asyncio.sleep(0.01)
        try:
            yield sink
        finally:
            task.cancel()
            [sink.error] = await asyncio.gather(task, return_exceptions=True)
