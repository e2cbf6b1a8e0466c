"""Chooses the faults and their targets. The seed fixes their order, but not their timing."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from random import Random
from typing import TextIO

from chaos.faults import KINDS, Injection
from chaos.ledger import now, until
from chaos.plant import Plant

# How long a fault waits for its target to work again.
_RECOVERY_TIMEOUT = 10.0
# How many faults may wait for their targets, while later ones go ahead.
_MAX_WAITING = 10


class Schedule:
    def __init__(self, plant: Plant, kinds: list[str], seed: int, log: TextIO) -> None:
        #: The faults that took effect, and those that were not seen to.
        self.injected, self.ineffective = Counter[str](), Counter[str]()
        self._plant, self._kinds, self._log = plant, kinds, log
        self._rng = Random(seed)
        self._busy: set[str] = set()
        self._waiting: list[tuple[str, Injection]] = []
        self._open = 0

    def _sequence(self) -> Iterator[tuple[str, Injection]]:
        """Yields each kind once, and then rounds by weight in which a fifth may last long."""
        rng, names, longest = self._rng, list(self._kinds), 1.5
        while True:
            rng.shuffle(names)
            for name in names:
                seconds = rng.uniform(0.2, longest if rng.random() < 0.2 else 1.5)
                target = rng.choice(KINDS[name].targets)
                yield name, Injection(self._plant, target, Random(rng.random()), seconds)
            names, longest = [n for n in self._kinds for _ in range(KINDS[n].weight)], 12.0

    async def run(self, at_once: int, is_enough: Callable[[int], bool]) -> None:
        """`is_enough` is given the number of faults that have taken effect or are running."""
        sequence, waiting = self._sequence(), self._waiting
        async with asyncio.TaskGroup() as group:
            while not is_enough(self.injected.total()):
                if self.ineffective.total() > 20 + self.injected.total():
                    self._plant.ledger.errors.append("most faults take no effect")
                    return
                coming = self.injected.total() + self._open + len(waiting)
                if len(waiting) < _MAX_WAITING and not is_enough(coming):
                    waiting.append(next(sequence))
                    continue
                for name, injection in waiting:
                    needs = {injection.target, *KINDS[name].locks.split()}
                    if self._open < at_once and not needs & self._busy:
                        waiting.remove((name, injection))
                        self._busy |= needs
                        self._open += 1
                        group.create_task(self._inject(name, injection, needs))
                        break
                await asyncio.sleep(0.1)

    async def _inject(self, name: str, injection: Injection, needs: set[str]) -> None:
        await until(lambda: all(map(self._is_working, needs)), _RECOVERY_TIMEOUT)
        if "gateway" in needs:
            await until(lambda: self._plant.gateway.workers, 60)
        began = now()
        took_effect = await KINDS[name].inject(injection)
        (self.injected if took_effect else self.ineffective)[name] += 1
        start, end = (at - self._plant.ledger.began for at in (began, now()))
        what = f"{name}, {injection.target}" + ("" if took_effect else ", no effect")
        print(f"{start:.2f} to {end:.2f} s: {what}", file=self._log, flush=True)
        if not took_effect:
            self._waiting.append((name, injection))
        self._busy -= needs
        self._open -= 1

    def _is_working(self, target: str) -> bool:
        plant = self._plant
        if target in plant.peers:
            worker = f"outputs/{target}" if target in plant.brokers else f"bridges/{target}/read"
            return now() - plant.peers[target].worked_at < 0.3 and plant.gateway.is_green(worker)
        if target == "child":
            return bool(plant.gateway.child)
        return any(now() - plc.worked_at < 0.3 for plc in plant.plcs.values()) and bool(
            plant.gateway.workers
        )
