import asyncio
import json

from pydantic import Field

from umhpy.plugin import ConnectionSettings, Driver, LinkError, Tag, TagError, Tags, Value, hookimpl


class ExampleSettings(ConnectionSettings):
    host: str = Field(pattern=r"^[\w:-]{1,63}(\.[\w-]{1,63})*$", description="Its name or address.")
    port: int = Field(7010, ge=1, le=65535, description="Its TCP port.")

    @property
    def endpoint(self) -> str:
        return f"{self.host}:{self.port}"


class ExampleTag(Tag):
    address: str = Field(pattern=r"^\w{1,64}$", description="The variable's name.")


class ExampleDriver(Driver[ExampleSettings, ExampleTag]):
    settings_model = ExampleSettings
    tag_model = ExampleTag
    writer: asyncio.StreamWriter | None = None
    number = 0

    async def connect(self) -> None:
        where = self.settings.host, self.settings.port
        self.reader, self.writer = await asyncio.open_connection(*where)

    async def close(self) -> None:
        if self.writer:
            self.writer.close()

    async def ask(self, request: str) -> Value | TagError:
        assert self.writer
        self.number += 1
        self.writer.write(f"{self.number} {request}\n".encode())
        try:
            while True:
                number, status, text = (await self.reader.readuntil()).decode().split(" ", 2)
                if int(number) == self.number:  # Any other is a late reply to an earlier request.
                    return json.loads(text) if status == "OK" else TagError(text.strip())
        except EOFError:
            raise LinkError("it closed the connection") from None
        except (ValueError, asyncio.LimitOverrunError):
            raise LinkError("its reply makes no sense; is this the right port?") from None

    async def read(self, tags: Tags[ExampleSettings, ExampleTag]) -> dict[str, Value | TagError]:
        return {name: await self.ask(f"GET {tag.address}") for name, tag in tags.items()}

    async def write(self, tags: Tags[ExampleSettings, ExampleTag], name: str, value: Value) -> None:
        reply = await self.ask(f"SET {tags[name].address} {json.dumps(value)}")
        if isinstance(reply, TagError):
            raise reply


umhpy_api = 1


@hookimpl
def umhpy_drivers() -> dict[str, type[ExampleDriver]]:
    return {"example": ExampleDriver}
