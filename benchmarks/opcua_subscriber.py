"""The baseline: asyncua's client, which subscribes to the load and discards it.

It takes the server's URL, the namespace, the number of nodes, and the sampling interval in ms. It
prints how many values it has had whenever a second's worth is complete.
"""

import asyncio
import sys
from typing import Any

import uvloop
from asyncua.client.client import Client

_NODES_A_FOLDER = 100
_NODES_A_CALL = 200


async def _discard(url: str, namespace: str, nodes: int, interval_ms: int) -> None:
    client: Any = Client(url, timeout=30, watchdog_intervall=30)
    async with client:
        index = await client.get_namespace_index(namespace)
        names = [f"Load.g{node // _NODES_A_FOLDER}.n{node}" for node in range(nodes)]
        variables = [client.get_node(f"ns={index};s={name}") for name in names]
        # Its iterator costs less than a handler. The default queue would drop most of a burst.
        subscription = await client.create_subscription(interval_ms, queue_maxsize=100 * nodes)
        for at in range(0, nodes, _NODES_A_CALL):
            await subscription.subscribe_data_change(
                variables[at : at + _NODES_A_CALL], queuesize=12, sampling_interval=interval_ms
            )
        count = 0
        async for _ in subscription:
            count += 1
            if count % nodes == 0:
                print(count, flush=True)


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.run(_discard(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])))
