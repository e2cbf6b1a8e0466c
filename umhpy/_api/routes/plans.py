"""The routes of the plan agent. All but the first are for a plan's controller."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from pydantic import Field
from typing_extensions import TypedDict

from umhpy._api.http import HttpError, Json
from umhpy._api.plan_agent import PlanAgent
from umhpy._api.route import Body, RouteGroup
from umhpy._plans.messages import MAX_BYTES, AgentRejected, Answer, Offer, Order, Status
from umhpy._util.clock import wall_ms
from umhpy._util.text import sanitize

if TYPE_CHECKING:
    from umhpy._plans.agent.service import AgentService

routes = RouteGroup()

RunId = Annotated[
    str,
    Field(min_length=1, max_length=100, description="The controller makes it up.", examples=["r1"]),
]


class LeasedPlan(Status):
    lease_until_ms: int | None


class PlanOverview(TypedDict):
    allowed: bool
    now_ms: int
    plan: LeasedPlan | None


@routes.add("GET", "/api/v1/plan")
async def show_plan(plan_agent: PlanAgent) -> Json[PlanOverview]:
    """The plan that this gateway runs, or else the last one, without its commands and output."""
    agent, now_ms, plan = plan_agent.service, wall_ms(), None
    if agent and agent.state:
        until_ms = None if agent.state.over else now_ms + round(agent.lease_left * 1000)
        plan = LeasedPlan(**dict(agent.state.status()), lease_until_ms=until_ms)
    return Json({"allowed": plan_agent.is_allowed, "now_ms": now_ms, "plan": plan})


@contextmanager
def _agent(plan_agent: PlanAgent) -> "Iterator[AgentService]":
    """Gives the agent if plans are allowed, and turns its refusals into responses."""
    if not (plan_agent.is_allowed and (agent := plan_agent.service)):
        raise HttpError(403, "it takes no plans; its own config file needs `plans: {allow: true}`")
    try:
        yield agent
    except AgentRejected as refusal:
        raise HttpError(refusal.status, sanitize(str(refusal))) from None


class Ticket(TypedDict):
    ticket: str


@routes.add("GET", "/api/v1/plan/ticket", "main")
async def show_ticket(plan_agent: PlanAgent) -> Json[Ticket]:
    """The ticket that the next plan needs.

    It is valid for one plan, so a request that comes late starts nothing. This route and those
    under `runs` need the main token, and `plans.allow`.
    """
    with _agent(plan_agent) as agent:
        return Json({"ticket": agent.ticket})


class AcceptedRun(TypedDict):
    run: str


@routes.add("PUT", "/api/v1/plan/runs/{run}", "main", max_body=MAX_BYTES)
async def assign_plan(plan_agent: PlanAgent, run: RunId, body: Body[Offer]) -> Json[AcceptedRun]:
    """Gives the gateway its part of a plan, and starts the lease.

    No step runs yet, and the request may be repeated. The steps are sorted by stage and then by
    component, and `lease` and `timeout` are in seconds. The status is 403 if a step needs
    `plans.exec`, 409 while another plan runs, 412 for a ticket that has been used, and 422 for a
    step that the gateway cannot run.
    """
    with _agent(plan_agent) as agent:
        await agent.take(run, body.parse())
        return Json({"run": run})


@routes.add("PUT", "/api/v1/plan/runs/{run}/stage", "main")
async def set_stage(plan_agent: PlanAgent, run: RunId, body: Body[Order]) -> Json[Answer]:
    """Sets the desired stage, renews the lease, and gives the results so far.

    A plan only moves forward, and only a request with a higher `serial` than all before counts.
    `stage` is a position, or -1 before the first. `failed` says that the plan has failed somewhere,
    `hurry` cuts short a step that is not of the last stage, and `over` says that the plan has ended
    everywhere, or withdraws it at -1. The response has the output after `cursor`, and `missed`
    counts the lines that the gateway had already dropped.
    """
    with _agent(plan_agent) as agent:
        return Json(await agent.order(run, body.parse()))
