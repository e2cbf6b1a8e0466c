"""The steps that start simulated devices, which live until the plan ends."""

import asyncio
import contextlib
import importlib
import re
from typing import Annotated, ClassVar

from pydantic import Field

from umhpy._plans.step_execution import StepExecution
from umhpy._plans.steps.base import OwnStep
from umhpy._plans.steps.device import Device
from umhpy._plugin.model import Integer
from umhpy._plugin.step import StepFailed
from umhpy._util.errors import format_error

_Address = Annotated[Integer, Field(ge=0, le=0xFFFF)]
_Registers = dict[_Address, Annotated[Integer, Field(ge=-0x8000, le=0xFFFF)]]


class Simulate(OwnStep):
    """A Modbus TCP device on loopback. What is not given is 0."""

    shorthand: ClassVar[str] = "port"

    port: int = Field(ge=1, le=0xFFFF)
    holding: _Registers = Field({})
    input: _Registers = Field({})
    coil: dict[_Address, bool] = Field({})
    discrete: dict[_Address, bool] = Field({})

    async def play(self, scene: StepExecution) -> None:
        device = Device(self.coil, self.discrete, self.holding, self.input)
        await scene.keep(device.serving(self.port))
        scene.log(f"a Modbus device listens on 127.0.0.1:{self.port}")


class SimulateLine(OwnStep):
    """The machines of `umhpy demo`, and a config for them in a folder."""

    needs_exec: ClassVar[bool] = True
    shorthand: ClassVar[str] = "folder"

    folder: str = Field(min_length=1)

    async def play(self, scene: StepExecution) -> None:
        # It brings an OPC UA server along, which takes seconds to import on a small machine.
        await asyncio.to_thread(importlib.import_module, "umhpy._simulators.line")
        from umhpy._simulators.line import simulated_line

        folder = scene.folder / self.folder
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if not re.search(rb"(?m)^name: demo$", (folder / "umhpy.yaml").read_bytes()):
                raise StepFailed("the folder has a umhpy.yaml that is not the demo's")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StepFailed(f"cannot make the folder: {format_error(error)}") from None
        scene.log(f"the line runs, and its config is {await scene.keep(simulated_line(folder, 0))}")
