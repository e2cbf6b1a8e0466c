"""Finding out which optional methods a plugin's class provides."""

from collections.abc import Callable


def overrides(kind: type, method: Callable[..., object]) -> bool:
    """Whether `kind` has its own version of a base class's method, such as `Driver.ping`."""
    return getattr(kind, method.__name__) is not method
