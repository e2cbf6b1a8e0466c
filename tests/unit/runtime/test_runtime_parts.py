"""The parts of the runtime that the gateway uses directly."""

import asyncio

import pytest
from runtime_rig import now, virtual

from umhpy._runtime.poll_clock import PollClock
from umhpy._util import text


@virtual
async def test_a_pace_skips_and_counts_the_beats_that_a_round_overran():
    beats = []
    with PollClock().pace(1) as pace:
        for work in [0.3, 2.5, 0, 0]:
            await pace.beat()
            beats.append(now())
            await asyncio.sleep(work)
        assert pace.skipped == 2
    assert beats == pytest.approx([0, 1, 4, 5], abs=0.01)


@virtual
async def test_the_first_beat_of_a_pace_is_not_lost_to_another_pace():
    metronome = PollClock()
    with metronome.pace(60) as one, metronome.pace(60) as other:
        await one.beat()
        await other.beat()
    assert now() < 1


def test_a_secret_that_contains_an_earlier_one_is_masked_whole():
    try:
        text.register_secrets(["hunter"])
        text.register_secrets(["hunter-2024", "ab"])
        assert text.sanitize("hunter-2024, hunter, ab") == "***, ***, ab"
    finally:
        text.register_secrets([])
        text.register_secrets([])
