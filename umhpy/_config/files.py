"""The files that a config is made of."""

import json
import os
import stat
from collections.abc import Mapping
from pathlib import Path

from umhpy._config.problems import Place, bad
from umhpy._util.errors import format_error

MAX_BYTES = 64 << 20

Stamp = tuple[int, ...] | None


def stamp(path: Path) -> Stamp:
    try:
        info = path.stat()
    except (OSError, ValueError):
        return None
    return (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)


class Files:
    """Reads files by their names relative to the config's folder, and remembers what it read.

    If `copy` is given, it reads from that mapping instead of the disk.
    """

    def __init__(self, main: Path, copy: Mapping[str, bytes] | None = None) -> None:
        self.main = main
        self.folder = main.absolute().parent
        self.copy = copy
        self.contents: dict[str, bytes] = {}
        #: The names of the YAML files that were read, in order.
        self.documents: dict[str, None] = {}
        #: The names with `*` that were asked for.
        self.patterns: set[str] = set()
        #: Taken before each read, so that an edit during the read shows as a change.
        self.stamps: dict[Path, Stamp] = {}
        #: Whether a read has failed for a reason that may pass without a change of any stamp.
        self.may_be_readable_later = False

    def shown(self, name: str) -> str:
        """The file's path as messages show it."""
        return os.path.normpath(self.main.parent / name)

    def beside(self, place: Place, name: str) -> str:
        """Resolves `name` relative to the file that mentions it at `place`."""
        folder = os.path.relpath(Path(place.file).parent, self.main.parent)
        return os.path.normpath(Path(folder, name.replace("\\", "/")))

    def matching(self, pattern: str, named_at: Place) -> list[str]:
        """The files that `pattern` names. Its last part may hold `*`."""
        path = Path(self.beside(named_at, pattern))
        if "*" not in path.name:
            return [str(path)]
        self.patterns.add(str(path))
        if self.copy is not None:
            found = [Path(name) for name in self.copy if Path(name).parent == path.parent]
        else:
            # A file that is added shows in its folder's stamp.
            folder = self.folder / path.parent
            self.stamps[folder] = stamp(folder)
            try:
                found = [path.parent / entry.name for entry in folder.iterdir()]
            except (OSError, ValueError) as error:
                self._note_failure(error)
                cause = (
                    f"cannot read the folder {self.shown(str(path.parent))}: {format_error(error)}"
                )
                raise bad(named_at, cause) from None
        return sorted(str(p) for p in found if p.match(path.name) and not p.name.startswith("."))

    def read(self, name: str, named_at: Place | None = None) -> bytes:
        if name not in self.contents:
            try:
                self.contents[name] = self._read(name)
            except (OSError, ValueError) as error:
                self._note_failure(error)
                what = self.shown(name) if named_at else "it"
                place = named_at or Place(self.shown(name))
                raise bad(place, f"cannot read {what}: {format_error(error)}") from None
        return self.contents[name]

    def read_document(self, name: str, named_at: Place | None = None) -> bytes:
        data = self.read(name, named_at)
        self.documents[name] = None
        return data

    def _note_failure(self, error: Exception) -> None:
        if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
            self.may_be_readable_later = True

    def _read(self, name: str) -> bytes:
        if self.copy is not None:
            if name not in self.copy:
                raise ValueError("it is not in the last good copy")
            return self.copy[name]
        path = self.folder / name
        self.stamps[path] = stamp(path)
        if not stat.S_ISREG(path.stat().st_mode):
            raise ValueError("it is not a file")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB")
        return data


def decode(data: bytes, file: str) -> str:
    """Reads UTF-8, UTF-16, UTF-32 or Windows-1252, and turns every line ending into `\\n`."""
    # Libraries that also detect Windows-1252 would add 3 to 25 MB to every gateway, or misread
    # short files. A file with some valid UTF-8 in it is damaged UTF-8, and not Windows-1252.
    encoding: str = json.detect_encoding(data)
    if encoding == "utf-8" and data.decode(errors="ignore").isascii():
        encoding = "windows-1252"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise bad(Place(file, line), "this is not valid text; save the file as UTF-8") from None
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
