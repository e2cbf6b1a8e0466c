"""Starting and stopping a gateway."""

import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from umhpy._config import last_good
from umhpy._config.files import Files
from umhpy._config.load import load
from umhpy._config.problems import BadConfig
from umhpy._gateway.config_worker import ConfigSource
from umhpy._gateway.instance import Instance, InstanceConfig
from umhpy._gateway.services import Services
from umhpy._plugin.registry import PluginRegistry
from umhpy._runtime.engine import Engine
from umhpy._runtime.worker import Child

_WATCHDOG = 30.0
_STOP_TIME = 4.0


@contextlib.asynccontextmanager
async def gateway(
    path: Path, upper: Callable[[Services], dict[str, Child]]
) -> AsyncIterator[Services]:
    """Raises BadConfig only if there is no last good copy either, and CannotOpen."""
    registry, files, problem = PluginRegistry(), Files(path), None
    try:
        config = load(files, registry)
    except BadConfig as error:
        if not (copy := last_good.find(path)):
            raise
        try:
            config, problem = load(copy, registry), error.summary
        except BadConfig:
            raise error from None
    engine = Engine(_WATCHDOG)
    services = Services(path, config, registry, engine)
    logging.getLogger("umhpy").addHandler(services.logs)
    try:
        instance = InstanceConfig(ConfigSource(services, files, problem), upper)
        engine.start("instance", Child(Instance, instance))
        try:
            yield services
        finally:
            deadline = engine.now() + _STOP_TIME
            await services.writes.stop()
            await engine.stop(deadline)
            await services.writes.close()
    finally:
        logging.getLogger("umhpy").removeHandler(services.logs)
        services.store.close()
