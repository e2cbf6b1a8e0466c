"""The values that should be on the devices."""

import asyncio
import json
import logging
import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from umhpy._config.specs import BridgeSpec
from umhpy._plugin.driver import Value
from umhpy._util.clock import wall_ms
from umhpy._writes.journal import Statement
from umhpy._writes.request import Outcome, TagWrite, WriteRejected
from umhpy._writes.request_log import RequestLog
from umhpy._writes.writable_tag import WritableTag, address_fingerprint

log = logging.getLogger("umhpy")

# A tag that has left the config may return, and old requests must still lose then.
_REMEMBERED_MS = 90 * 86_400_000
_LEASE_AHEAD_MS = 2000


@dataclass
class Hold:
    """One tag's desired state. It outlives a clear, so that older requests still lose."""

    bridge: str
    tag: str
    place: str = ""
    #: The tag's conversion, under which the value was asked for.
    scaling: list[int] = field(default_factory=list)
    codes: dict[str, int] = field(default_factory=dict)
    #: Of the newest request.
    timestamp_ms: int = -1
    value: Value | None = None
    #: After a clear: the safe value has yet to be seen on the device.
    clearing: bool = False
    #: On the monotonic clock. No lease outlives the process.
    lease_until: float = -math.inf
    #: On the wall clock: when the last lease ended, or will.
    lease_end_ms: int = field(default_factory=wall_ms)

    def desired(self, target: WritableTag) -> Value | None:
        if target.rule.lease:
            return self.value if self.is_leased else target.safe
        return target.safe if self.clearing else self.value

    @property
    def is_leased(self) -> bool:
        return asyncio.get_running_loop().time() < self.lease_until

    def check_turn(self, target: WritableTag, timestamp_ms: int, *, clears: bool) -> None:
        """Raises Refused if a request of that time comes too late to count."""
        # A renewal that was dated a little ahead must not keep a station from being locked.
        leeway = _LEASE_AHEAD_MS if clears and target.rule.lease else 0
        if timestamp_ms + leeway <= self.timestamp_ms:
            raise WriteRejected(
                "a request with the same or a later timestamp has won", "superseded"
            )
        if (lease := target.rule.lease) and not clears:
            if timestamp_ms >= wall_ms() + _LEASE_AHEAD_MS:
                raise WriteRejected(
                    "its timestamp is 2 s or more ahead; a lease needs clocks in step"
                )
            if timestamp_ms + lease * 1000 <= wall_ms():
                raise WriteRejected(f"its lease of {lease:g} s was over when it came", "expired")
            if not self.is_leased and timestamp_ms < self.lease_end_ms:
                raise WriteRejected(
                    "it dates from before the tag went to its safe value", "expired"
                )

    def take(self, target: WritableTag, value: Value | None, timestamp_ms: int) -> None:
        self.timestamp_ms, self.value = max(self.timestamp_ms, timestamp_ms), value
        self.clearing = value is None and target.rule.safe is not None and not target.rule.lease
        if target.rule.lease and value is not None:
            # From its timestamp, so that a delay on the way never lengthens it.
            self.lease_for(target.rule.lease - max(wall_ms() - timestamp_ms, 0) / 1000)
        else:
            self.end_lease()

    def change_of_meaning(
        self, place: str, scaling: list[int], codes: dict[str, int]
    ) -> str | None:
        """Why the device would be given something else, if the tag were like this."""
        if place != self.place:
            return "the tag has moved"
        if self.value is not None and scaling != self.scaling:
            return "the tag's scaling has changed"
        if isinstance(self.value, str) and codes.get(self.value) != self.codes.get(self.value):
            return "the tag's enum has changed for it"
        return None

    def lease_for(self, seconds: float) -> None:
        self.lease_until = asyncio.get_running_loop().time() + seconds
        self.lease_end_ms = wall_ms() + round(seconds * 1000)

    def end_lease(self) -> None:
        if self.is_leased:
            self.lease_end_ms = wall_ms()
        self.lease_until = -math.inf

    def saved(self) -> Statement:
        # A leased value is left out: after a restart, only the safe one is held.
        value = self.value if self.lease_until == -math.inf else None
        tag = {"place": self.place, "scaling": self.scaling, "codes": self.codes}
        text = json.dumps({**tag, "value": value, "clearing": self.clearing})
        row = (self.bridge, self.tag, self.timestamp_ms, text)
        return "INSERT OR REPLACE INTO holds VALUES (?, ?, ?, ?)", row


class Holds:
    def __init__(self, records: RequestLog) -> None:
        self._records = records
        #: By bridge: the config that its holds have been checked against.
        self._specs: dict[str, BridgeSpec] = {}
        self._bridges: dict[str, dict[str, Hold]] = {}
        for bridge, tag, stamp, text in records.journal.read("SELECT * FROM holds"):
            hold = Hold(bridge, tag, timestamp_ms=stamp, **json.loads(text))
            self._bridges.setdefault(bridge, {})[tag] = hold

    def __getitem__(self, key: tuple[str, str]) -> Hold:
        bridge, tag = key
        return self._bridges[bridge][tag]

    def get(self, bridge: str, tag: str) -> Hold | None:
        return self._bridges.get(bridge, {}).get(tag)

    def cleared(self, hold: Hold, timestamp_ms: int) -> None:
        """The clear of this time has put the safe value on the device."""
        if hold.clearing and hold.timestamp_ms == timestamp_ms:
            hold.clearing = False
            self._records.journal.write([hold.saved()])

    def go_back(self, hold: Hold, earlier: Hold) -> None:
        """To a copy of itself, unless that was leased or does not fit the present config."""
        target = _held_tag(self._specs.get(hold.bridge), hold.tag)
        fits = target and not target.rule.lease and not _misfit(earlier, target, hold.place)
        hold.value, hold.clearing = (earlier.value, earlier.clearing) if fits else (None, False)
        hold.end_lease()
        self._records.journal.write([hold.saved()])

    def retain(self, specs: Mapping[str, BridgeSpec], unusable: Container[str]) -> None:
        """Checks the holds of every bridge that has changed or has left the config."""
        for bridge in self._bridges.keys() - specs.keys():
            self._specs.pop(bridge, None)
            for hold in list(self._bridges[bridge].values()):
                if bridge not in unusable:
                    self._check(hold, None)
                elif hold.is_leased:
                    # No write flow will be left to end the lease on time.
                    hold.lease_for(0)
            if not self._bridges[bridge]:
                del self._bridges[bridge]
        for spec in specs.values():
            self.apply_config(spec)

    def follows(self, spec: BridgeSpec) -> bool:
        """Whether the bridge's holds have been checked against this config."""
        return self._specs.get(spec.name) is spec

    def apply_config(self, spec: BridgeSpec) -> None:
        """Gives each tag with mode hold a `Hold`, and drops the values that no longer fit."""
        if self.follows(spec):
            return
        self._specs.pop(spec.name, None)
        holds = self._bridges.setdefault(spec.name, {})
        for name, rule in spec.writable.items():
            if rule.mode == "hold" and name not in holds:
                holds[name] = Hold(spec.name, name)
        for hold in list(holds.values()):
            self._check(hold, _held_tag(spec, hold.tag))
        self._specs[spec.name] = spec

    def _check(self, hold: Hold, target: WritableTag | None) -> None:
        place = address_fingerprint(target.spec, hold.tag) if target else ""
        if why := _misfit(hold, target, place):
            self._drop(hold, why)
        elif target and (lease := target.rule.lease) and hold.is_leased:
            left = hold.lease_until - asyncio.get_running_loop().time()
            hold.lease_for(min(lease, left) if target.spec.active else 0)
        hold.place = place
        if target:
            hold.scaling, hold.codes = target.scaling, target.codes
        elif hold.timestamp_ms < wall_ms() - _REMEMBERED_MS:
            del self._bridges[hold.bridge][hold.tag]
            key = (hold.bridge, hold.tag)
            self._records.journal.write([("DELETE FROM holds WHERE (bridge, tag) = (?, ?)", key)])

    def _drop(self, hold: Hold, why: str) -> None:
        if hold.value is not None and (hold.is_leased or hold.lease_until == -math.inf):
            log.warning("%s/%s is no longer held: %s", hold.bridge, hold.tag, why)
            outcome = Outcome("rejected", f"no longer held: {why}")
            self._records.audit(
                hold.bridge, TagWrite(hold.tag, None), "config", hold.value, outcome
            )
        hold.value, hold.clearing = None, False
        hold.end_lease()
        self._records.journal.write([hold.saved()])


def _held_tag(spec: BridgeSpec | None, name: str) -> WritableTag | None:
    """The tag, if the config gives it mode hold."""
    rule = spec.writable.get(name) if spec else None
    return WritableTag(spec, name) if spec and rule and rule.mode == "hold" else None


def _misfit(hold: Hold, target: WritableTag | None, place: str) -> str | None:
    if hold.value is None and not hold.clearing:
        return None
    if not target:
        return "the tag has no `write` with mode hold any more"
    if change := hold.change_of_meaning(place, target.scaling, target.codes):
        return change
    if bool(target.rule.lease) != (hold.lease_until > -math.inf):
        return "the tag's lease has changed"
    try:
        target.kind()
    except WriteRejected:
        # Only the device knows the type. The value is checked again before each write.
        return None
    try:
        if hold.value is not None:
            target.raw(hold.value)
    except WriteRejected as refused:
        return refused.outcome.reason
    return None
