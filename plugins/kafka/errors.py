"""Turning librdkafka's errors into reasons that say what to do."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from confluent_kafka import KafkaError

from umhpy.plugins.kafka.properties import BATCH_BYTES

CLOSED_BY_BROKER = (
    "it closes the connection; tls, tls.cert or username may not be what its port expects"
)
_NO_TOPIC = "it has no topic {topic}; create it, or set `topic`"
_BY_NAME = {
    "UNKNOWN_TOPIC_OR_PART": _NO_TOPIC,
    "UNKNOWN_TOPIC_ID": _NO_TOPIC,
    "_UNKNOWN_TOPIC": _NO_TOPIC,
    "TOPIC_AUTHORIZATION_FAILED": "not authorised to write to the topic {topic}",
    "CLUSTER_AUTHORIZATION_FAILED": (
        "not authorised to write; allow Write on the topic {topic}, "
        "and before Kafka 2.8 IdempotentWrite on the cluster"
    ),
    "LEADER_NOT_AVAILABLE": "a partition of the topic {topic} has no leader",
    "MSG_SIZE_TOO_LARGE": (
        f"it refuses a batch of at most {BATCH_BYTES:,} bytes as too large; "
        "raise max.message.bytes of the topic {topic}"
    ),
    "_RESOLVE": "the host name of {broker} cannot be resolved",
}
_BY_TEXT = {
    "certificate verify failed": (
        "the certificate of {broker} is not trusted, or is for another name; see tls.ca"
    ),
    "certificate required": "{broker} asks for a client certificate; set tls.cert",
    "ssl.ca.location failed": "tls.ca contains no PEM certificate",
    "ssl.certificate.location failed": "tls.cert contains no PEM certificate",
    "ssl.key.location failed": "tls.cert, tls.key and tls.key_password do not match",
    "Private key check failed": "tls.cert and tls.key do not match",
    "Connection refused": "{broker} refuses the connection",
    "SSL handshake failed": "TLS with {broker} failed; the port may not be one for TLS",
    "Disconnected": "{broker} has closed the connection",
}
# As in `ssl://kafka:9093/bootstrap: what happened (after 3ms in state CONNECT)`.
_BROKER_MESSAGE = re.compile(
    r"(?:\w+://)?(\S+:\d+)/\w+: (.*?)(?: \(after \d+ms in state .*)?", re.S
)


def format_kafka_error(error: "KafkaError", topic: str) -> str:
    """The reason names the broker, which may be one that is not in the config."""
    found = _BROKER_MESSAGE.fullmatch(error.str())
    broker, text = found.groups() if found else ("the broker", error.str())
    if error.name() == "_AUTHENTICATION":
        return f"the login failed: {text.removeprefix('SASL authentication error: ')}"
    by_text = (template for part, template in _BY_TEXT.items() if part in text)
    if template := _BY_NAME.get(error.name()) or next(by_text, None):
        return template.format(topic=topic, broker=broker)
    if text.startswith("Broker: ") or error.name() == "UNKNOWN":
        return f"it refuses records for the topic {topic}: {text.removeprefix('Broker: ')}"
    return f"{broker}: {text}" if found else text
