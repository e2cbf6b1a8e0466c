"""The plan step `simulate`."""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import Annotated, ClassVar

from pydantic import Field

from umhpy.plugin import Integer, Step, StepContext, StepFailed

_Address = Annotated[Integer, Field(ge=0, le=0xFFFF)]
_Registers = dict[_Address, Annotated[Integer, Field(ge=-0x8000, le=0xFFFF)]]


class Simulate(Step):
    """Runs a Modbus TCP device on loopback until the plan ends. Addresses not given hold 0."""

    needs_exec: ClassVar[bool] = False
    shorthand: ClassVar[str] = "port"

    port: int = Field(ge=1, le=0xFFFF)
    holding: _Registers = Field({})
    input: _Registers = Field({})
    coil: dict[_Address, bool] = Field({})
    discrete: dict[_Address, bool] = Field({})

    async def run(self, context: StepContext) -> None:
        # Every gateway loads this plugin, and few of them run this step.
        from umhpy.plugins.modbus.simulator import SimulatedDevice

        device = SimulatedDevice(
            coil=self.coil, discrete=self.discrete, holding=self.holding, input=self.input
        )

        @contextlib.asynccontextmanager
        async def listening() -> AsyncIterator[None]:
            try:
                async with device.listen("127.0.0.1", self.port):
                    yield
            except OSError as error:
                cause = os.strerror(error.errno).lower() if error.errno else error
                raise StepFailed(f"cannot listen on port {self.port}: {cause}") from None

        await context.keep(listening())
        context.log(f"a Modbus device listens on 127.0.0.1:{self.port}")
