"""Translating an output's settings into librdkafka's configuration properties."""

import logging

from umhpy.plugins.kafka.settings import KafkaSettings

Properties = dict[str, object]

#: A broker refuses a batch whole. Batches are kept far below any usual limit, so that only a
#: record that is larger than this, and so is sent alone, can be too large.
BATCH_BYTES = 32_000
_MAX_RECORD_BYTES = 10_000_000
# The gateway's window is smaller than these, so the queue never fills.
_QUEUED_RECORDS = 10_000
_QUEUED_KB = 32_000


def properties(settings: KafkaSettings, client_id: str) -> Properties:
    return {
        "bootstrap.servers": ",".join(settings.brokers),
        "client.id": settings.client_id or client_id,
        "enable.idempotence": True,
        # After a refused batch the next must not get through, or values would be reordered.
        "enable.gapless.guarantee": True,
        "acks": "all",
        # The gateway decides when to give up on a client.
        "message.timeout.ms": 0,
        # This is what Java's clients use, so a key has one partition whichever client writes it.
        "partitioner": "murmur2_random",
        "compression.type": settings.compression,
        "batch.size": BATCH_BYTES,
        "message.max.bytes": _MAX_RECORD_BYTES,
        "queue.buffering.max.messages": _QUEUED_RECORDS,
        "queue.buffering.max.kbytes": _QUEUED_KB,
        "socket.nagle.disable": True,
        "reconnect.backoff.max.ms": 1000,
        "enable.metrics.push": False,
        # Without a logger, even level 0 would write a fatal error to standard error.
        "log_level": 0,
        "logger": logging.Logger("librdkafka", logging.CRITICAL + 1),
        **_security(settings),
    }


def _security(settings: KafkaSettings) -> Properties:
    protocol = "ssl" if settings.tls else "plaintext"
    security: Properties = {"security.protocol": protocol}
    if settings.password:
        security |= {
            "security.protocol": f"sasl_{protocol}",
            "sasl.mechanism": settings.mechanism.upper(),
            "sasl.username": settings.username,
            "sasl.password": settings.password.get_secret_value(),
        }
    if tls := settings.tls:
        files = {"ca": tls.ca, "certificate": tls.cert, "key": tls.key or tls.cert}
        security |= {f"ssl.{name}.location": str(path) for name, path in files.items() if path}
        security["ssl.endpoint.identification.algorithm"] = "https"
        if tls.key_password:
            security["ssl.key.password"] = tls.key_password.get_secret_value()
    return security
