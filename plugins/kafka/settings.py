"""The keys of a Kafka output."""

import re
from importlib.util import find_spec
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from umhpy.plugin import OutputSettings
from umhpy.plugins.optional_tls import OptionalTls

_BROKER = r"([A-Za-z0-9_.-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\])(?::([0-9]{1,5}))?"
_MAX_BROKERS = 100


def _split_commas(value: object) -> object:
    return value.split(",") if isinstance(value, str) else value


def _normalize_broker(text: str) -> str:
    if "@" in text:
        raise ValueError("must not contain a login; use the keys username and password")
    if "://" in text:
        raise ValueError("must be HOST:PORT with nothing before it; for TLS, add `tls: true`")
    found = re.fullmatch(_BROKER, text.strip())
    if not (found and 0 < (port := int(found[2] or 9092)) < 65536):
        raise ValueError("must be HOST:PORT, such as kafka.example:9092")
    return f"{found[1]}:{port}"


def _check_count(brokers: tuple[str, ...]) -> tuple[str, ...]:
    if not 0 < len(brokers) <= _MAX_BROKERS:
        raise ValueError(f"must name 1 to {_MAX_BROKERS} brokers")
    return brokers


def _check_topic(topic: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", topic) or topic in (".", ".."):
        raise ValueError("must be a Kafka topic: up to 249 of A-Z a-z 0-9 . _ -")
    return topic


def _lower(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


class KafkaSettings(OutputSettings):
    """An output with `type: kafka`."""

    brokers: Annotated[
        tuple[Annotated[str, AfterValidator(_normalize_broker)], ...],
        BeforeValidator(_split_commas, json_schema_input_type=str | list[str]),
        AfterValidator(_check_count),
    ] = Field(description="One or more of the cluster's brokers, as `HOST:PORT`.")
    topic: Annotated[str, AfterValidator(_check_topic)] = Field(
        "umh.messages", description="The Kafka topic that gets every record."
    )
    compression: Annotated[
        Literal["none", "gzip", "snappy", "lz4", "zstd"], BeforeValidator(_lower)
    ] = Field("none", description="How batches of records are compressed.")
    username: str | None = Field(
        None, max_length=10_000, description="The user to log in as, by SASL."
    )
    password: SecretStr | None = Field(None, max_length=10_000, description="That user's password.")
    mechanism: Annotated[
        Literal["plain", "scram-sha-256", "scram-sha-512"], BeforeValidator(_lower)
    ] = Field("plain", description="The SASL mechanism.")
    client_id: str | None = Field(
        None, max_length=1000, description="Default: `umhpy.<gateway>.<output>`."
    )
    tls: OptionalTls = Field(None)

    @property
    def endpoint(self) -> str:
        first, *others = self.brokers
        return f"Kafka at {first}" + (f" (and {len(others)} more)" if others else "")

    @model_validator(mode="before")
    @classmethod
    def _check_installed(cls, keys: object) -> object:
        if not find_spec("confluent_kafka"):
            raise ValueError(
                "Kafka needs confluent-kafka, which is not installed; "
                "run `pip install confluent-kafka`"
            )
        return keys

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if bool(self.username) != bool(self.password):
            raise ValueError("username and password must both be set")
        if self.mechanism != "plain" and not self.username:
            raise ValueError("mechanism needs username and password")
        return self
