import pytest
from plan_rig import Plans


@pytest.fixture
def plans(tmp_path, stack):
    return Plans(tmp_path, stack)
