"""Loading configs in this process, which is quicker where there are many."""

import pytest

from umhpy._config.files import Files
from umhpy._config.load import load
from umhpy._config.problems import BadConfig
from umhpy._plugin.registry import PluginRegistry

REGISTRY = PluginRegistry()


def loaded(path, text=None):
    if text is not None:
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(Files(path), REGISTRY)


def problems(path, text=None):
    """The lines that the user is shown, without the folder."""
    with pytest.raises(BadConfig) as raised:
        loaded(path, text)
    return str(raised.value).replace(f"{path.parent}/", "").split("\n")
