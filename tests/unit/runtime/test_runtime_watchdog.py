"""The watchdog, in real processes and real time. They all run at once, as each takes seconds."""

import os
import signal
import subprocess
import sys
import time

import pytest

# With xdist's `--dist loadgroup`, the processes are started only once.
pytestmark = pytest.mark.xdist_group("watchdog")

PROGRAM = """
import asyncio, ctypes, logging, resource, sys, time
from umhpy import Child, Running, Supervisor, Worker

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
logging.basicConfig()
how = sys.argv[1]

class Culprit(Worker):
    async def observe(self):
        if how == "blocks":
            time.sleep(60)
        elif how == "holds the GIL":
            ctypes.PyDLL(None).sleep(60)

    @staticmethod
    def decide(s):
        return Running("fine")

    @staticmethod
    def decide_stop(s):
        if how == "blocks in a stop":
            time.sleep(60)
        return Worker.decide_stop(s)

class Root(Worker):
    async def observe(self):
        pass

    def children(self, s):
        return {"culprit": Child(Culprit)}

    @staticmethod
    def decide(s):
        return s.children.verdict(Running("fine"))

async def main():
    async with Supervisor(Root, watchdog=3 if how == "is paused" else 2):
        await asyncio.sleep(0.1)
        if how == "is paused":
            print("up", flush=True)
            await asyncio.to_thread(sys.stdin.read)
            await asyncio.sleep(1.2)

asyncio.run(main())
"""
# Longer than the deadline of 3 s, and than the backstop 5 s after it.
PAUSE = 9.5


@pytest.fixture(scope="module")
def processes():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    started = {
        how: subprocess.Popen([sys.executable, "-c", PROGRAM, how], text=True, **pipes)
        for how in ["is paused", "blocks", "blocks in a stop", "holds the GIL"]
    }
    yield started
    for process in started.values():
        with process:
            process.kill()


def test_a_paused_process_is_not_blamed(processes):
    process = processes["is paused"]
    assert process.stdout.readline() == "up\n"
    os.kill(process.pid, signal.SIGSTOP)
    time.sleep(PAUSE)
    os.kill(process.pid, signal.SIGCONT)
    assert process.communicate(timeout=30) == ("", "")
    assert process.returncode == 0


@pytest.mark.parametrize(
    ("how", "where"), [("blocks", "Culprit.observe"), ("blocks in a stop", "Culprit.decide_stop")]
)
def test_code_that_blocks_the_event_loop_is_named_and_the_process_ended(processes, how, where):
    _, log = processes[how].communicate(timeout=30)
    assert f"ending the process: culprit has blocked the event loop for 2 s, in {where}" in log
    assert processes[how].returncode == 1


def test_code_that_holds_the_gil_ends_the_process_too(processes):
    assert processes["holds the GIL"].wait(30) == -signal.SIGABRT
