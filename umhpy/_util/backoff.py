"""Growing pauses between retries."""

import random

from umhpy._core import Backoff


def new_backoff() -> Backoff:
    return Backoff(random.getrandbits(64))
