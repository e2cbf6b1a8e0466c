"""Loads configs in the test's own process, which is quicker than running `umhpy check`."""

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
    """Returns the error lines that the user would see, without the folder in their paths."""
    with pytest.raises(BadConfig) as raised:
        loaded(path, text)
    return str(raised.value).replace(f"{path.parent}/", "").split("\n")
