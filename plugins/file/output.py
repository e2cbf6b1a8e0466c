"""An output with `type: file`."""

from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import ByteSize, Field

from umhpy.plugin import Batch, BlockingOutput, LocalPath, TypedOutputSettings
from umhpy.plugins.file.formats import FORMATS, Row
from umhpy.plugins.file.series import FileSeries


class FileSettings(TypedOutputSettings):
    """An output with `type: file`."""

    folder: LocalPath = Field(description="Where the files go, relative to the config file.")
    format: Literal["jsonl", "csv"] = Field("jsonl", description="JSON Lines or CSV.")
    max_file_size: ByteSize = Field(ByteSize(10**7), ge=10**4, description="At least `10kB`.")
    max_files: int = Field(100, ge=2, le=10_000, description="From 2 to 10,000. The oldest goes.")

    @property
    def endpoint(self) -> str:
        return str(self.folder)


class FileOutput(BlockingOutput[FileSettings]):
    settings_model = FileSettings
    # Each write ends with a sync, which wears flash.
    write_interval = 1.0
    _files: FileSeries | None = None

    def connect(self) -> None:
        keys, name = self.settings, self.context.name
        self._files = FileSeries(
            keys.folder, name, FORMATS[keys.format], keys.max_file_size, keys.max_files
        )

    def close(self) -> None:
        if self._files:
            self._files.close()

    def write(self, batches: Sequence[Batch]) -> None:
        assert self._files
        self._files.append(row for batch in batches for row in _rows(batch))


def _rows(batch: Batch) -> Iterator[Row]:
    location, bridge = batch.schema.location, batch.schema.bridge
    for sample in batch.samples:
        reading = sample.tag.name, sample.value, sample.tag.unit, sample.quality, sample.reason
        yield Row("sample", sample.timestamp_ms, location, bridge, *reading)
    for removal in batch.removals:
        yield Row("removal", removal.timestamp_ms, location, bridge, removal.tag.name)
    for record in batch.records:
        row = Row("record", record.timestamp_ms, location, bridge, record.name, record.fields)
        yield row._replace(id=record.id)
