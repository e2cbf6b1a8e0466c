"""An OPC UA server with one folder of numbers and texts, which can be made to hang."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import Future
from typing import Any

Values = Mapping[str, int | float | str]

_PERIOD = 0.25


@contextlib.asynccontextmanager
async def simulated_server(
    folder: str,
    values: Callable[[], Values | None],
    units: Mapping[str, str],
    address: tuple[str, int] = ("127.0.0.1", 0),
) -> AsyncIterator[int]:
    """Yields its port. While `values` returns None, the server answers nothing."""
    port: Future[int] = Future()
    stop = threading.Event()
    # The server gets its own thread and event loop, since it blocks while it starts or hangs.
    serving = asyncio.create_task(
        asyncio.to_thread(asyncio.run, _serve(folder, values, units, address, port, stop))
    )
    try:
        listening = asyncio.wrap_future(port)
        either: list[asyncio.Future[Any]] = [listening, serving]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if serving.done():
            serving.result()
        yield listening.result()
    finally:
        stop.set()
        await serving


async def _serve(
    folder: str,
    values: Callable[[], Values | None],
    units: Mapping[str, str],
    address: tuple[str, int],
    port: Future[int],
    stop: threading.Event,
) -> None:
    from asyncua import ua
    from asyncua.server.server import Server

    server: Any = Server()
    await server.init()
    server.set_endpoint("opc.tcp://{}:{}".format(*address))
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    index = await server.register_namespace("urn:umhpy:demo")
    parent = await server.nodes.objects.add_folder(index, folder)
    variables = {}
    for name, value in (values() or {}).items():
        variables[name] = await parent.add_variable(index, name, value)
        if name in units:
            unit = ua.EUInformation(DisplayName=ua.LocalizedText(units[name]))
            await variables[name].add_property(index, "EngineeringUnits", unit)
    async with server:
        port.set_result(server.bserver.port)
        while not stop.is_set():
            if (current := values()) is None:
                stop.wait(_PERIOD)
                continue
            for name, value in current.items():
                await variables[name].write_value(value)
            await asyncio.sleep(_PERIOD)
