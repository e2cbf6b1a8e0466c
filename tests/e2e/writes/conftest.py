import pytest
from rig import Rig


@pytest.fixture
def rig(gateway, plc, broker):
    """Not started yet."""
    return Rig(gateway, plc, broker)
