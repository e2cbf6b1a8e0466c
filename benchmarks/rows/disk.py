"""The row for the bytes that small loads write to the disk, which is what wears out flash."""

from .. import trial
from ..contenders.umhpy import UMHPY_BATCH
from ..row import DISK, Row, Sample, Settings, Side, Target

# Linux writes an unsynced page back every 30 s, so the window has to be that long.
_SECONDS = 30


def _target(devices: int, interval_ms: int, most_bytes: float) -> Target:
    def measure(settings: Settings) -> Sample:
        return trial.run(
            UMHPY_BATCH, settings, devices=devices, seconds=_SECONDS, interval_ms=interval_ms
        ).sample

    name = f"{UMHPY_BATCH.name}, {devices * 100_000 // interval_ms:,} values a second"
    return Target(DISK, Side(name, measure, ours=True), most_bytes)


DISK_WRITES = Row(
    "disk",
    "Disk writes of small loads",
    (_target(1, 1000, 41), _target(2, 100, 14.7), _target(10, 100, 5.2)),
    by_default=False,
)
