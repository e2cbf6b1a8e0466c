"""The HTTP API, which also serves the console's files.

A request passes through these modules in order:

    server.py    accepts connections, reads requests within limits and writes responses
    router.py    finds the route, and has access.py check the token, Host and Origin
    route.py     turns the path, the query and the body into the handler's arguments
    routes/      the handlers, each with the types of what it takes and returns

openapi.py describes the routes from those types. `ApiWorker` owns the server and keeps it
listening as the config says. The routes own no state of the gateway: they only show and call it.

What must stay true:

- No client can hold up the event loop or make memory grow. Long responses go out in slices,
  nothing queues for a slow reader, and connections, streams and bodies have limits.
- Every request that changes something needs a token, also on loopback.
- If a new address or certificate is unusable, the API stays reachable as it was.
- A gateway pays only for the routes that it is asked for: their modules are imported on demand.
"""
