"""The steps that come with umhpy."""

from umhpy._plans.steps.configs import Apply, Healthy, Restore
from umhpy._plans.steps.programs import Exec
from umhpy._plans.steps.simulation import SimulateLine
from umhpy._plans.steps.tags import Expect, Write
from umhpy._plugin.registry import PluginRegistry
from umhpy._plugin.step import Step

_BUILTIN: dict[str, type[Step]] = {
    "exec": Exec,
    "apply": Apply,
    "restore": Restore,
    "healthy": Healthy,
    "write": Write,
    "expect": Expect,
    "simulate_line": SimulateLine,
}


def kinds(registry: PluginRegistry) -> dict[str, type[Step]]:
    """Every kind of step by name. A plugin cannot replace a built-in step."""
    return _BUILTIN | {name: kind for name, kind in registry.steps.items() if name not in _BUILTIN}
