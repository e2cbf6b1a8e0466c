"""Running a test's coroutine in virtual time."""

import functools
from concurrent.futures import ThreadPoolExecutor, wait
from unittest import mock

from umhpy import testing


def in_virtual_time(test):
    """Makes a plain test of a coroutine function. The clock stands still while a thread works."""
    submit = ThreadPoolExecutor.submit

    def submit_and_wait(*args, **kwargs):
        wait([future := submit(*args, **kwargs)])
        return future

    @functools.wraps(test)
    def plain(*args, **kwargs):
        with mock.patch.object(ThreadPoolExecutor, "submit", submit_and_wait):
            testing.run(test(*args, **kwargs))

    return plain
