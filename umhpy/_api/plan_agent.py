"""The gateway's plan agent. A gateway that has never allowed plans imports none of its code."""

from typing import TYPE_CHECKING

from umhpy._gateway.services import Services
from umhpy._runtime.worker import Child

if TYPE_CHECKING:
    from umhpy._plans.agent.service import AgentService

#: In `data_dir`.
_RECORD_FILE = "plan.json"


class PlanAgent:
    """Holds the agent's service, which outlives the API's restarts and every change of config."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._service: AgentService | None = None

    @property
    def is_allowed(self) -> bool:
        return self._services.config.plans.allow

    @property
    def service(self) -> "AgentService | None":
        """None until the config allows plans, unless an earlier run has left a record."""
        services = self._services
        if not self._service and (self.is_allowed or (services.data_dir / _RECORD_FILE).exists()):
            from umhpy._plans.agent.service import AgentService
            from umhpy._plans.in_process_gateway import agent_host

            self._service = AgentService(agent_host(services, _RECORD_FILE))
        return self._service

    def children(self) -> dict[str, Child]:
        if not ((service := self.service) and (self.is_allowed or service.is_busy)):
            return {}
        from umhpy._plans.agent.workers import Agent

        return {"plan": Child(Agent, service)}
