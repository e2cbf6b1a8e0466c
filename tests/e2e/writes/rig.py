"""A press with writable tags, a broker that may write to it, and what that broker sees."""

import itertools
import time

from harness import until

BASE = "umh/v1/acme/press"
TAGS = {
    "setpoint": {
        "address": "holding:0",
        "type": "int16",
        "write": {"mode": "hold", "min": -100, "max": 250},
    },
    "go": {"address": "holding:1", "write": {"mode": "once"}},
    "may_run": {"address": "coil:0", "write": {"mode": "hold", "lease": "2s", "safe": False}},
    "fixed": {"address": "holding:2"},
}
_ids = itertools.count()


def now_ms():
    return time.time_ns() // 1_000_000


class Rig:
    def __init__(self, gateway, plc, broker):
        self.gateway, self.plc, self.broker = gateway, plc, broker
        self.seen = broker.subscribe()
        plc.holding |= dict.fromkeys(range(20), 0)
        plc.coil |= dict.fromkeys(range(8), 0)

    def start(self, tags=None, write=(), output=(), **connection):
        self.tags = {name: dict(tag) for name, tag in (tags or TAGS).items()}
        bridge = self.plc.bridge(
            self.tags, read={"interval": "200ms"}, **{"timeout": "5s"} | connection
        )
        self.gateway.start(
            outputs={"plant": {"type": "mqtt", "url": self.broker.url, **dict(output)}},
            bridges={"press": bridge | {"write": {"from": ["plant"], **dict(write)}}},
        ).green()
        return self

    def restart(self):
        self.gateway.kill()
        self.gateway.start().green()

    def send(self, tag, value, /, *options, **keys):
        """Publishes a request, and gives its payload."""
        payload = {"id": f"r{next(_ids)}", "timestamp_ms": now_ms(), **keys}
        payload |= {"clear": True} if value is None else {"value": value}
        self.broker.send(f"{BASE}/_write/{tag}", payload, *options)
        return payload

    def results(self, request_id):
        messages = self.seen.messages(f"{BASE}/_write")
        return [
            m.payload for m in messages if "_result/" in m.topic and m.payload["id"] == request_id
        ]

    def result(self, payload, nth=0):
        until(lambda: len(self.results(payload["id"])) > nth, 30, self.gateway.log)
        return self.results(payload["id"])[nth]

    def ask(self, tag, value, /, *options, **keys):
        return self.result(self.send(tag, value, *options, **keys))["result"]

    def written(self, address):
        return [
            values[0] for function, at, values in self.plc.writes if at == address and function != 5
        ]

    def cycles(self, number):
        """Returns after so many further polls."""

        def polls():
            return sum(r.function == 3 and r.start == 0 and r.count > 1 for r in self.plc.requests)

        target = polls() + number
        until(lambda: polls() >= target)
