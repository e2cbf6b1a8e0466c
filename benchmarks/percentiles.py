"""Percentiles."""

import math
from collections.abc import Sequence


def percentile(ascending: Sequence[float], share: float) -> float:
    """By nearest rank, so it is always a figure that was measured."""
    return ascending[math.ceil(share * len(ascending)) - 1]
