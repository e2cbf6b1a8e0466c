"""A bounded series of numbered files, such as `archive.000001.csv`. Every call here blocks."""

import fcntl
import os
import re
from collections.abc import Iterable
from pathlib import Path

from umhpy.plugin import LinkError
from umhpy.plugins.file.formats import FORMATS, Format, Row

_SUFFIXES = "|".join(re.escape(each.suffix) for each in FORMATS.values())
_READ_SIZE = 64 << 10


class FileSeries:
    """Appends to the file with the highest number. Older files never change again."""

    def __init__(
        self, folder: Path, name: str, file_format: Format, max_file_size: int, max_files: int
    ) -> None:
        self._folder = folder
        self._name = name
        self._format = file_format
        self._max_file_size = max_file_size
        self._max_files = max_files
        if not folder.exists():
            # Its parent is not made, because that may be a disk that is not mounted.
            folder.mkdir(exist_ok=True)
            _sync_folder(folder.parent)
        self._lock = (folder / f".{name}.lock").open("ab")
        try:
            self._take_lock()
            self._number = self._resume()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._lock.close()

    def append(self, rows: Iterable[Row]) -> None:
        """Returns when the rows are on the disk. After an error, close this and open a new one."""
        header, lines = self._format.header, map(self._format.encode, rows)
        line = next(lines, None)
        while line:
            path = self._folder / f"{self._name}.{self._number:06}{self._format.suffix}"
            # It is opened each time, so that nothing goes to a file that was moved or deleted.
            with path.open("ab") as file:
                size = file.tell()
                if is_new := size == 0:
                    self._delete_oldest()
                    size += file.write(header)
                # A line that is larger than a whole file gets a file to itself.
                while line and (size + len(line) <= self._max_file_size or size == len(header)):
                    size += file.write(line)
                    line = next(lines, None)
                file.flush()
                os.fsync(file.fileno())
            if is_new:
                _sync_folder(self._folder)
            if line:
                self._number += 1

    def _take_lock(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LinkError(
                f"the files of {self._name} are in use, by another gateway or by an earlier write "
                "that still waits for the disk"
            ) from None

    def _resume(self) -> int:
        """Repairs the newest file, and returns the number of the file to append to."""
        self._delete_oldest()
        if not (files := self._files()):
            return 1
        number, newest = files[-1]
        its_format = FORMATS[newest.suffix[1:]]
        with newest.open("rb") as file:
            if not its_format.header.startswith(file.read(len(its_format.header))):
                # Another program has saved it, perhaps with other line ends. It is left alone.
                return number + 1
        _remove_torn_line(newest, its_format.line_end)
        # The last run may have ended before the file's name was on the disk.
        _sync_folder(self._folder)
        return number if newest.suffix == self._format.suffix else number + 1

    def _files(self) -> list[tuple[int, Path]]:
        """The files of the series in any format, oldest first."""
        pattern = re.compile(rf"{re.escape(self._name)}\.([0-9]{{6,18}})(?:{_SUFFIXES})")
        matches = ((pattern.fullmatch(path.name), path) for path in self._folder.iterdir())
        return sorted((int(match[1]), path) for match, path in matches if match)

    def _delete_oldest(self) -> None:
        for _, path in self._files()[: -self._max_files]:
            path.unlink(missing_ok=True)


def _remove_torn_line(path: Path, line_end: bytes) -> None:
    """A crash or a full disk can leave half a line. It was not acknowledged, so it comes again."""
    with path.open("r+b") as file:
        size = keep = file.seek(0, os.SEEK_END)
        while keep:
            start = file.seek(max(keep - _READ_SIZE, 0))
            # It reads a little further, in case a line's end lies across two blocks.
            found = file.read(keep - start + len(line_end) - 1).rfind(line_end)
            if found >= 0:
                keep = start + found + len(line_end)
                break
            keep = start
        if keep < size:
            file.truncate(keep)
            os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
