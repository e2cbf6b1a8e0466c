"""The faults. Each undoes itself, and returns whether it was seen to take effect."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from pathlib import Path
from random import Random
from typing import NamedTuple

from chaos import damage
from chaos.checker import KILL_WINDOW
from chaos.config import BRIDGES, IN_CHILD, OUTPUTS, SERIAL
from chaos.ledger import Span, Termination, now, until
from chaos.plant import Plant

# How long a fault waits for its effect, or for the right moment, while other faults interfere.
_EFFECT_TIMEOUT = 15.0


class Injection(NamedTuple):
    plant: Plant
    target: str
    rng: Random
    #: How long the fault lasts, if it has a duration.
    seconds: float


def _is_stopped(pid: int) -> bool:
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "T"


@contextlib.contextmanager
def frozen(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


async def _with_commands_in_flight(injection: Injection, bridges: tuple[str, ...]) -> None:
    for _ in range(5):
        injection.plant.command(injection.rng.choice(bridges))
    await asyncio.sleep(injection.rng.uniform(0, 0.02))


async def _end_gateway(how: signal.Signals, injection: Injection) -> bool:
    gateway = injection.plant.gateway
    commands = partial(_with_commands_in_flight, injection, BRIDGES)
    async with gateway.down(how, commands):
        return gateway.process.returncode == (-how if how == signal.SIGKILL else 0)


async def _damage_store(harm: Callable[[Path, Random], bool], injection: Injection) -> bool:
    plant, rng = injection.plant, injection.rng
    # With a backlog, so that there is something to lose.
    with frozen(plant.brokers[injection.target].process.pid):
        await asyncio.sleep(1)
        async with plant.gateway.down(rng.choice([signal.SIGKILL, signal.SIGTERM])):
            plant.ledger.damaged_at = plant.ledger.damaged_at or now()
            return harm(plant.disk.path, rng)


async def _kill_child(injection: Injection) -> bool:
    await until(lambda: injection.plant.gateway.child, _EFFECT_TIMEOUT)
    if not (pid := injection.plant.gateway.child):
        return False
    await _with_commands_in_flight(injection, IN_CHILD)
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
        injection.plant.ledger.terminations.append(
            Termination(now(), IN_CHILD, KILL_WINDOW, "kill -9")
        )
        return await until(lambda: injection.plant.gateway.child != pid, _EFFECT_TIMEOUT)
    return False


async def _freeze_child(injection: Injection) -> bool:
    await until(lambda: injection.plant.gateway.child, _EFFECT_TIMEOUT)
    if not (pid := injection.plant.gateway.child):
        return False
    with contextlib.suppress(OSError), frozen(pid):
        # The gateway kills it if this lasts.
        injection.plant.ledger.terminations.append(
            Termination(now(), IN_CHILD, KILL_WINDOW, "kill -9")
        )
        has_stopped = await until(lambda: _is_stopped(pid), 1)
        await asyncio.sleep(injection.seconds)
        return has_stopped
    return False


async def _kill_peer(injection: Injection) -> bool:
    peer = injection.plant.peers[injection.target]
    await _with_commands_in_flight(injection, (peer.name,) if peer.name in BRIDGES else BRIDGES)
    code = peer.kill()
    await asyncio.sleep(injection.seconds)
    peer.start()
    return code == -signal.SIGKILL


async def _freeze_peer(injection: Injection) -> bool:
    with frozen(pid := injection.plant.peers[injection.target].process.pid):
        await asyncio.sleep(injection.seconds)
        return _is_stopped(pid)


async def _drop_packets(injection: Injection) -> bool:
    port, rng = injection.plant.peers[injection.target].port, injection.rng
    ways = rng.choice([["to"], ["from"], ["to", "from"]])
    with injection.plant.network.dropping(port, rng.choice([30, 100, 100]), ways) as dropped:
        await asyncio.sleep(injection.seconds)
    return any(dropped)


async def _misbehave(mode: str, injection: Injection) -> bool:
    plc = injection.plant.plcs[injection.target]
    before = plc.served[mode]
    plc.set_mode(mode)
    await asyncio.sleep(injection.seconds)
    has_served = await until(lambda: plc.served[mode] > before, _EFFECT_TIMEOUT)
    plc.set_mode("proper")
    return has_served


async def _fill_disk(injection: Injection) -> bool:
    disk, gateway = injection.plant.disk, injection.plant.gateway

    def is_reported() -> bool:
        disk.fill()
        return "cannot write" in gateway.reason("store")

    with disk.full():
        was_reported = await until(is_reported, _EFFECT_TIMEOUT)
        await asyncio.sleep(injection.seconds)
    return was_reported


async def _jump_clock(direction: int, injection: Injection) -> bool:
    gateway, sent = injection.plant.gateway, injection.plant.ledger.sent
    gateway.shift_clock(direction * injection.rng.choice([5, 60, 3600, 86_400, 366 * 86_400]))
    is_seen = await until(
        lambda: abs(sent[-1].timestamp_ms / 1000 - gateway.wall()) < 2, _EFFECT_TIMEOUT
    )
    if (behind := round(time.time() - gateway.wall())) > 0:
        # Commands that are older than the journal are all rejected, and would prove nothing.
        await asyncio.sleep(injection.seconds)
        gateway.shift_clock(behind)
    return is_seen


async def _edit(inject: Callable[[Injection], Awaitable[bool]], injection: Injection) -> bool:
    began, is_in_main_process = (
        now(),
        "process" not in injection.plant.config.bridges[injection.target],
    )
    took_effect = await inject(injection)
    if is_in_main_process:
        injection.plant.ledger.edits[injection.target].append(Span(began, now()))
    return took_effect


async def _replace_tags(injection: Injection) -> bool:
    """Saves the config with new tags, whose arrival shows that it has been applied."""
    plant = injection.plant
    tag = plant.config.replace_tags(injection.target, injection.rng)
    plant.config.save()
    keys = [(output, injection.target, tag) for output in OUTPUTS]
    return await until(
        lambda: any(key in plant.ledger.acknowledged for key in keys), _EFFECT_TIMEOUT
    )


async def _edit_output(injection: Injection) -> bool:
    output = injection.plant.config.outputs[injection.rng.choice(list(OUTPUTS))]
    output["retain"] = not output.get("retain")
    return await _replace_tags(injection)


async def _edit_process(injection: Injection) -> bool:
    bridge = injection.plant.config.bridges[injection.target]
    if not bridge.pop("process", None):
        bridge["process"] = "child"
    return await _replace_tags(injection)


async def _remove_bridge(injection: Injection) -> bool:
    return await _remove(injection, f"bridges/{injection.target}", [injection.target])


async def _remove_process(injection: Injection) -> bool:
    bridges = injection.plant.config.bridges
    return await _remove(
        injection, "processes/child", [b for b in bridges if "process" in bridges[b]]
    )


async def _remove(injection: Injection, path: str, bridges: list[str]) -> bool:
    gateway = injection.plant.gateway
    injection.plant.config.save(without=bridges)
    has_gone = await until(lambda: gateway.workers and path not in gateway.workers, _EFFECT_TIMEOUT)
    return await _replace_tags(injection) and has_gone


async def _break_config(injection: Injection) -> bool:
    injection.plant.config.save(cut=True)
    is_shown = await until(
        lambda: "umhpy.yaml:" in injection.plant.gateway.reason("config"), _EFFECT_TIMEOUT
    )
    return await _replace_tags(injection) and is_shown


class Kind(NamedTuple):
    inject: Callable[[Injection], Awaitable[bool]]
    targets: tuple[str, ...]
    #: How often it occurs in each round of faults.
    weight: int
    #: What no other fault may use at the same time, in addition to the target.
    locks: str = ""
    needs_namespaces: bool = False


_BROKERS = tuple(OUTPUTS)
# RTU cannot tell a reply that is this late from the right one; see docs/modbus.md.
_TCP_BRIDGES = tuple(name for name in BRIDGES if name != SERIAL)
# Removing the child process's last bridge would remove the process too.
_REMOVABLE_BRIDGES = tuple(name for name in BRIDGES if name != IN_CHILD[0])

KINDS = {
    "kill gateway": Kind(partial(_end_gateway, signal.SIGKILL), ("gateway",), 3),
    "stop gateway": Kind(partial(_end_gateway, signal.SIGTERM), ("gateway",), 1),
    "kill child": Kind(_kill_child, ("child",), 3),
    "kill broker": Kind(_kill_peer, _BROKERS, 4),
    "kill PLC": Kind(_kill_peer, BRIDGES, 8),
    "freeze child": Kind(_freeze_child, ("child",), 2),
    "freeze broker": Kind(_freeze_peer, _BROKERS, 4),
    "freeze PLC": Kind(_freeze_peer, _TCP_BRIDGES, 8),
    "drop broker packets": Kind(_drop_packets, _BROKERS, 4, needs_namespaces=True),
    "drop PLC packets": Kind(_drop_packets, _TCP_BRIDGES, 8, needs_namespaces=True),
    "garbage replies": Kind(partial(_misbehave, "garbage"), BRIDGES, 8),
    "split replies": Kind(partial(_misbehave, "split"), BRIDGES, 8),
    "late replies": Kind(partial(_misbehave, "late"), BRIDGES, 8),
    "full disk": Kind(_fill_disk, ("disk",), 3, needs_namespaces=True),
    "corrupt store": Kind(partial(_damage_store, damage.corrupt), _BROKERS, 1, "gateway disk"),
    "truncate store": Kind(partial(_damage_store, damage.truncate), _BROKERS, 1, "gateway disk"),
    "clock forward": Kind(partial(_jump_clock, 1), ("clock",), 4),
    "clock back": Kind(partial(_jump_clock, -1), ("clock",), 4),
    "edit tags": Kind(partial(_edit, _replace_tags), BRIDGES, 3, "config"),
    "edit output": Kind(partial(_edit, _edit_output), BRIDGES, 2, "config"),
    "edit process": Kind(partial(_edit, _edit_process), IN_CHILD[1:], 2, "config"),
    "remove bridge": Kind(partial(_edit, _remove_bridge), _REMOVABLE_BRIDGES, 2, "config"),
    "remove process": Kind(_remove_process, IN_CHILD[:1], 1, "config child"),
    "break config": Kind(partial(_edit, _break_config), BRIDGES, 2, "config"),
}
