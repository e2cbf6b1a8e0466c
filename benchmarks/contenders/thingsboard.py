"""thingsboard-gateway, set up for the least CPU per value."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..broker import Broker
from ..contender import Contender, Job, Launch, Readings
from ..load import REGISTERS, device_name
from ..processes import HOST, spawn
from ..tools import python_with

_REQUIREMENTS = ("thingsboard-gateway==3.8.5", "pymodbus==3.9.2", "pyserial-asyncio==0.6")

# It asks its maker's server for updates and runs pip by itself, with no switch for either.
# With no connector it turns remote configuration on, and rewrites its config again and again.
_LAUNCHER = """\
from thingsboard_gateway.tb_utility.tb_utility import TBUtility
TBUtility.install_package = staticmethod(lambda *args, **kwargs: None)
from thingsboard_gateway.tb_utility.tb_updater import TBUpdater
TBUpdater.check_for_new_version = lambda self: None
from thingsboard_gateway.gateway.tb_gateway_service import TBGatewayService
TBGatewayService._TBGatewayService__init_remote_configuration = lambda self, force=False: None
from thingsboard_gateway.tb_gateway import main
main()
"""

_SESSION_LIMITS = {
    "rateLimits": {},
    "gatewayRateLimits": {},
    "maxPayloadSize": 1_000_000,
    "maxInflightMessages": 1000,
}

_RATE_LIMITS = (
    "rateLimits",
    "dpRateLimits",
    "messagesRateLimits",
    "deviceRateLimits",
    "deviceDpRateLimits",
    "deviceMessagesRateLimits",
)

_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"level": "ERROR", "handlers": ["console"]},
}


def _python() -> Path:
    return python_with("thingsboard-gateway", _REQUIREMENTS)


def _gateway(job: Job) -> dict[str, object]:
    connector = {"type": "modbus", "name": "modbus", "configuration": "modbus.json"}
    return {
        "thingsboard": {
            "host": HOST,
            "port": job.broker.port,
            "security": {"type": "accessToken", "accessToken": "benchmark"},
            "qos": 1,
            "remoteShell": False,
            "remoteConfiguration": False,
            "statistics": {"enable": False, "enableCustom": False},
            "reportStrategy": {"type": "DISABLED"},
            # Fewer, larger packs cost it a little less CPU than the default of 50 ms.
            "minPackSendDelayMS": 200,
            "maxPayloadSizeBytes": _SESSION_LIMITS["maxPayloadSize"],
            **dict.fromkeys(_RATE_LIMITS, "0:0,"),
        },
        "storage": {"type": "memory", "read_records_count": 1000, "max_records_count": 100_000},
        "grpc": {"enabled": False},
        "connectors": [connector] if job.ports else [],
    }


def _device(device: int, port: int, interval_ms: int) -> dict[str, object]:
    # Only a range is read in one request. With an entry for each tag, each is a request.
    block = {
        "tag": "t${address}",
        "type": "16uint",
        "functionCode": 3,
        "objectsCount": 1,
        "address": f"0-{REGISTERS - 1}",
        "maxRegistersPerRequest": 125,
    }
    return {
        "deviceName": device_name(device),
        "type": "tcp",
        "method": "socket",
        "host": HOST,
        "port": port,
        "unitId": 1,
        "byteOrder": "BIG",
        "wordOrder": "BIG",
        "pollPeriod": interval_ms,
        "timeseries": [block],
        "attributes": [],
    }


@contextmanager
def _platform(broker: Broker, folder: Path) -> Iterator[None]:
    """Play ThingsBoard's part: the gateway sends nothing until it is told its session's limits."""
    command = [*broker.client("mosquitto_sub"), "-t", "v1/devices/me/rpc/request/+", "-F", "%t"]
    read_end, write_end = os.pipe()

    def answer() -> None:
        with os.fdopen(read_end) as requests:
            for topic in requests:
                response = topic.strip().replace("/request/", "/response/")
                broker.publish(response, json.dumps(_SESSION_LIMITS))

    thread = threading.Thread(target=answer, daemon=True)
    thread.start()
    try:
        with spawn("platform", command, folder, stdout=write_end):
            yield
    finally:
        os.close(write_end)
        thread.join()


@contextmanager
def _configure(job: Job) -> Iterator[Launch]:
    folder = job.folder
    slaves = [_device(device, port, job.interval_ms) for device, port in enumerate(job.ports)]
    connector = {"name": "modbus", "logLevel": "ERROR", "master": {"slaves": slaves}}
    files = {"tb_gateway.json": _gateway(job), "modbus.json": connector, "logs.json": _LOGGING}
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    with _platform(job.broker, folder):
        # No inherited environment: variables as plain as `host` would override the config.
        yield Launch([_python(), "-c", _LAUNCHER], env={"TB_GW_CONFIG_DIR": str(folder)})


def _decode(_topic: str, payload: bytes) -> Iterator[Readings]:
    for device, entries in json.loads(payload).items():
        for entry in entries:
            yield device, entry["values"]


THINGSBOARD = Contender(
    name="thingsboard-gateway",
    install=_python,
    configure=_configure,
    topic="v1/gateway/telemetry",
    decode=_decode,
)
