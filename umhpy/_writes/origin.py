"""Who has sent a write request, and what follows from that."""

from dataclasses import dataclass
from typing import Literal, Self

_SOURCES = {"output": "output {}", "worker": "worker {}", "http": "http, {}"}


@dataclass(frozen=True)
class Origin:
    """The sender of a request. Make one with the class method for its kind."""

    kind: Literal["output", "worker", "http", "plan", "demo"]
    name: str = ""
    retained: bool = False
    response_topic: str | None = None
    correlation: bytes = b""

    @classmethod
    def output(
        cls,
        name: str,
        *,
        retained: bool = False,
        response_topic: str | None = None,
        correlation: bytes = b"",
    ) -> Self:
        """The broker of an output. The bridge must list the output under `write.from`."""
        return cls("output", name, retained, response_topic, correlation)

    @classmethod
    def worker(cls, name: str) -> Self:
        """A plugin worker. The bridge must list it under `write.from`."""
        return cls("worker", name)

    @classmethod
    def http(cls, holder_name: str) -> Self:
        """An API client. The API has checked that its token may write to the bridge."""
        return cls("http", holder_name)

    @classmethod
    def plan(cls) -> Self:
        """A step of a plan. The API has checked the token that started the plan."""
        return cls("plan")

    @classmethod
    def demo(cls) -> Self:
        """The simulator that `umhpy demo` runs inside the gateway."""
        return cls("demo")

    @property
    def source(self) -> str:
        """How the audit log names the sender."""
        return _SOURCES.get(self.kind, self.kind).format(self.name)

    @property
    def output_name(self) -> str | None:
        """The output on which the request came in, if it came from a broker."""
        return self.name if self.kind == "output" else None

    @property
    def needs_timestamp(self) -> bool:
        """A broker may deliver a request long after it was sent, so its age must be known."""
        return self.kind == "output"

    def is_allowed(self, write_from: tuple[str, ...]) -> bool:
        """Whether the sender may write to a bridge that has this list under `write.from`."""
        return self.kind in ("http", "plan", "demo") or self.name in write_from
