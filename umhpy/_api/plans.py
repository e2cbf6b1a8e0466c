"""The routes of the plan agent. A gateway that has never allowed plans imports none of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from umhpy._api.http import HttpError, Response, as_json
from umhpy._api.routing import Call, Route
from umhpy._util.clock import wall_ms
from umhpy._util.text import sanitize

if TYPE_CHECKING:
    from umhpy._plans.agent.service import AgentService

_MAX_BODY = 8 << 20
_MAX_RUN = 100


async def _show(call: Call) -> Response:
    post, now_ms = call.plan_agent.service, wall_ms()
    shown: dict[str, Any] = {
        "allowed": call.services.config.plans.allow,
        "now_ms": now_ms,
        "plan": None,
    }
    if post and post.record:
        until_ms = None if post.record.over else now_ms + round(post.lease_left * 1000)
        shown["plan"] = post.record.status().model_dump() | {"lease_until_ms": until_ms}
    return as_json(shown)


@contextmanager
def _agent(call: Call) -> "Iterator[AgentService]":
    if not (call.services.config.plans.allow and (post := call.plan_agent.service)):
        raise HttpError(403, "it takes no plans; its own config file needs `plans: {allow: true}`")
    if len(call.parts.get("run", "")) > _MAX_RUN:
        raise HttpError(400, f"a run's id has {_MAX_RUN} characters at most")
    from pydantic import ValidationError

    from umhpy._plans.messages import Refusal

    try:
        yield post
    except ValidationError as failure:
        error = failure.errors(include_input=False)[0]
        where = ".".join(map(str, error["loc"])) or "the body"
        raise HttpError(400, sanitize(f"{where}: {error['msg']}")) from None
    except Refusal as refusal:
        raise HttpError(refusal.status, sanitize(str(refusal))) from None


async def _ticket(call: Call) -> Response:
    with _agent(call) as post:
        return as_json({"ticket": post.ticket})


async def _take(call: Call) -> Response:
    with _agent(call) as post:
        from umhpy._plans.messages import Offer

        await post.take(call.parts["run"], Offer.model_validate_json(call.request.body))
        return as_json({"run": call.parts["run"]})


async def _order(call: Call) -> Response:
    with _agent(call) as post:
        from umhpy._plans.messages import Order

        answer = await post.order(call.parts["run"], Order.model_validate_json(call.request.body))
        return Response(answer.model_dump_json().encode() + b"\n")


ROUTES = [
    Route("GET", "/api/v1/plan", _show),
    Route("GET", "/api/v1/plan/ticket", _ticket, "main"),
    Route("PUT", "/api/v1/plan/runs/{run}", _take, "main", max_body=_MAX_BODY),
    Route("PUT", "/api/v1/plan/runs/{run}/stage", _order, "main"),
]
