"""The gateway measures how late its event loop is, and says what holds it up."""

import asyncio
import time

import pytest
from gateway_rig import Rig, bridge

from harness import in_virtual_time
from umhpy._runtime import loop_delay


def hold_up(seconds):
    """In virtual time, code that blocks is code that moves the clock."""
    asyncio.get_running_loop()._clock.now += seconds


@pytest.mark.parametrize(
    ("stalls", "waited_for_core", "reason"),
    [
        ([0.2] * 10, 0, None),
        ([0.4] * 2, 0, None),
        ([0.4] * 3, 0, "s late"),
        ([1.05], 0, "1.0 s late"),
        ([1.05], 1, None),
        ([3.05], 3, "took all of the CPU"),
    ],
)
@in_virtual_time
async def test_late_polls_degrade_the_gateway_for_a_while(
    tmp_path, monkeypatch, stalls, waited_for_core, reason
):
    waited = 0
    monkeypatch.setattr(loop_delay, "_time_waited_for_core", lambda: waited)
    monkeypatch.setattr(loop_delay.LoopDelay, "_start_sampling", lambda _: None)
    bridges = {"press": bridge("plc", {"t": "t"}, read={"interval": "100ms"})}
    async with Rig(tmp_path).running(bridges=bridges) as rig:
        await asyncio.sleep(10.05)
        for seconds in stalls:
            await asyncio.sleep(2)
            hold_up(seconds)
            waited += waited_for_core
        await asyncio.sleep(5)
        assert len(rig.services.loop_delay.stalls) >= (len(stalls) if stalls[0] > 0.2 else 1)
        assert rig.report().health == ("degraded" if reason else "healthy")
        assert (reason or "run on time") in rig.report("event_loop").reason
        await rig.reaches("healthy")


def test_after_one_stall_the_code_of_the_next_is_named():
    class Plugin:
        def block_until_seen(self, delay):
            while "block_until_seen" not in (delay._sample[1] or ""):
                time.sleep(0.01)

    async def main():
        plugin = Plugin()
        delay = loop_delay.LoopDelay(lambda value: "workers/slow" if value is plugin else None)
        first, began = delay.add(0.3), time.monotonic()
        plugin.block_until_seen(delay)
        delay.stop()
        return first, delay.add(max(time.monotonic() - began, 0.101))

    first, second = asyncio.run(main())
    assert first.culprit is None
    assert second.culprit.startswith("workers/slow, in test_after_one_stall")


@in_virtual_time
async def test_a_stall_of_the_start_does_not_begin_the_search_for_the_next(tmp_path, monkeypatch):
    searches = []
    monkeypatch.setattr(loop_delay.LoopDelay, "_start_sampling", lambda _: searches.append(1))
    bridges = {"press": bridge("plc", {"t": "t"}, read={"interval": "100ms"})}
    async with Rig(tmp_path).running(bridges=bridges) as rig:
        for pause, expected in ((1, 0), (10, 1)):
            await asyncio.sleep(pause)
            hold_up(0.3)
            await asyncio.sleep(1)
            assert len(searches) == expected
        assert len(rig.services.loop_delay.stalls) == 2
