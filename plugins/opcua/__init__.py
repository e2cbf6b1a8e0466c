"""The OPC UA driver.

`settings` and `tag` are its config keys. `driver` imports the rest only when it connects, through
`client`. From the socket upwards, the layers are `channel` (with `wire` and `security`), `session`
and `services`. `discovery` and `scan` turn configured nodes into scalar tags. Values come from a
`subscription`, with its `items`, `publisher` and `audit`, and `variables` maps them to tags.

A value with a bad status is never passed on, a lost notification is recovered or reported, and a
write is never sent twice.
"""

from umhpy.plugin import hookimpl
from umhpy.plugins.opcua.driver import OpcUaDriver as _OpcUaDriver


@hookimpl
def umhpy_drivers() -> dict[str, type[_OpcUaDriver]]:
    return {"opcua": _OpcUaDriver}
