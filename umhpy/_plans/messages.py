"""The messages between the controller and an agent."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, model_validator

MAX_STAGES = 200
MAX_COMPONENTS = 200
MAX_STEPS = 1000
MAX_BYTES = 8 << 20
MAX_NAME = 200
SHORTEST_LEASE, LONGEST_LEASE = 1.0, 3600.0
LONGEST_STEP = 30 * 86400.0
#: How long a cancelled step gets to end by itself, in seconds.
GRACE = 2.0

State = Literal["waiting", "running", "passed", "failed", "skipped", "unknown"]
When = Literal["always", "failed", "passed"]
UNFINISHED: tuple[State, ...] = ("waiting", "running")
UNSUCCESSFUL: tuple[State, ...] = ("failed", "unknown")


class AgentRejected(Exception):
    """An agent has rejected an offer or an order. `status` is the HTTP status code."""

    def __init__(self, status: int, why: str) -> None:
        super().__init__(why)
        self.status = status


class Unreachable(Exception):
    """The request got no usable answer, and trying again may help."""


def checked_name(name: str) -> str:
    if not (0 < len(name) <= MAX_NAME and not re.search(r"[\x00-\x1f\x7f-\x9f]", name)):
        raise ValueError(f"must be a name of 1 to {MAX_NAME} characters, on one line")
    return name


Name = Annotated[str, AfterValidator(checked_name)]


class Message(BaseModel):
    # Keys of a later release are ignored, since gateways are not all updated at once.
    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, defer_build=True)


class AssignedStep(Message):
    """A step, with its variables filled in. `stage` and `component` are positions."""

    stage: int = Field(ge=0)
    component: int = Field(ge=0)
    kind: Name
    keys: dict[str, JsonValue] = Field(default_factory=dict, repr=False)
    timeout: float = Field(gt=0, le=LONGEST_STEP)
    when: When = "always"


class Assignment(Message):
    """One agent's part of a plan. Its steps are listed in the order in which they run."""

    name: Name
    agent: Name
    stages: tuple[Name, ...] = Field(min_length=1, max_length=MAX_STAGES)
    components: tuple[Name, ...] = Field(min_length=1, max_length=MAX_COMPONENTS)
    steps: tuple[AssignedStep, ...] = Field(max_length=MAX_STEPS)
    lease: float = Field(ge=SHORTEST_LEASE, le=LONGEST_LEASE)

    @property
    def last(self) -> int:
        return len(self.stages) - 1

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if any(len(set(names)) < len(names) for names in (self.stages, self.components)):
            raise ValueError("a stage or a component is named twice")
        places = [(task.stage, task.component) for task in self.steps]
        if any(stage > self.last or each >= len(self.components) for stage, each in places):
            raise ValueError("a step refers to a stage or component that does not exist")
        if places != sorted(places):
            raise ValueError("the steps must be sorted by stage, and then by component")
        return self


class Offer(Message):
    #: An agent's ticket is good for one plan, so an offer that comes late is refused.
    ticket: str
    assignment: Assignment


class Order(Message):
    """The desired state of an agent. An order can only move it forward."""

    #: An order counts, and renews the lease, only if this is higher than in all earlier ones.
    serial: int = Field(ge=0, lt=2**53)
    #: The position of the desired stage, and -1 before the first.
    stage: int = Field(ge=-1)
    failed: bool = False
    #: Cancel a running step, unless it belongs to the last stage.
    hurry: bool = False
    #: The plan has ended everywhere. Before the first stage, this withdraws it.
    over: bool = False
    #: The cursor of the last answer, so that no line of output comes twice.
    cursor: str = Field("", max_length=100)


class Result(Message):
    state: State = "waiting"
    reason: str = ""
    seconds: float = 0.0


class Component(Message):
    name: str
    stages: dict[str, Result]


class Status(Message):
    """An agent's observed state."""

    name: str
    agent: str
    stages: tuple[str, ...]
    stage: str | None
    outcome: Literal["running", "passed", "failed"]
    #: The first thing that has gone wrong on this agent.
    reason: str
    components: tuple[Component, ...]

    def is_done_with(self, stage: str) -> bool:
        cells = (component.stages.get(stage) for component in self.components)
        return all(cell and cell.state not in UNFINISHED for cell in cells)


class Line(Message):
    stage: str
    component: str
    text: str


class Answer(Message):
    plan: Status
    serial: int
    steps: tuple[Result, ...]
    output: tuple[Line, ...]
    #: How many lines before `output` the agent had already dropped.
    missed: int
    cursor: str
