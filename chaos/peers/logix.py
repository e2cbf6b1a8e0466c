"""A simulated Logix controller, which only the soak test reads. It gets no faults."""

import asyncio
import itertools

from ethernetip.cip.identity_info import IdentityInfo
from ethernetip.logix.logix_dispatcher import LogixDispatcher
from ethernetip.logix.tag_database import TagDatabase
from ethernetip.protocol.eip_adapter import EipAdapter

#: Both are DINTs. The first rises twice a second.
COUNTER, SETPOINT = "Count", "Setpoint"
_DINT = 0xC4


async def serve(host: str, port: int) -> None:
    tags, identity = TagDatabase(), IdentityInfo()
    counter = tags.add_tag(COUNTER, _DINT)
    tags.add_tag(SETPOINT, _DINT)
    adapter = EipAdapter(LogixDispatcher(tags, identity), identity)
    await adapter.listen(host, port)
    try:
        for number in itertools.count():
            counter.write_dint(0, number)
            await asyncio.sleep(0.5)
    finally:
        await adapter.close()
