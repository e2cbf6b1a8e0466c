from pathlib import Path

import pytest
from opcua_peers import STACKS, Cable, Peer, open62541_program


def pytest_collection_modifyitems(items):
    """A cold build of the second stack is no part of a test's time."""
    for item in items:
        if item.path.parent == Path(__file__).parent and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(120, func_only=True))


@pytest.fixture
def make_server(stack):
    """Gives a server that is not started yet."""
    open62541_program()

    def make(name, **options):
        peer = Peer(name, **options)
        stack.callback(peer.stop)
        return peer

    return make


@pytest.fixture(params=STACKS)
def either(request, make_server):
    """Each stack in turn, not started yet."""
    return make_server(request.param)


@pytest.fixture
def asyncua(make_server):
    """Not started yet."""
    return make_server("asyncua")


@pytest.fixture
def open62541(make_server):
    """Not started yet."""
    return make_server("open62541")


@pytest.fixture
def cable_to(stack):
    def make(peer):
        cable = Cable(peer.port)
        stack.callback(cable.close)
        return cable

    return make


@pytest.fixture
def watched(gateway, broker):
    """What arrives at a broker that the gateway is set up to feed."""
    gateway.config["outputs"] = {"plant": {"type": "mqtt", "url": broker.url}}
    return broker.subscribe()
