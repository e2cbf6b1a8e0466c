"""The texts that saves have replaced. They may hold secrets, so only the owner can read them."""

import base64
import contextlib
import json
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from umhpy._util.atomic_file import write_atomically
from umhpy._util.clock import wall_ms

KEPT = 50
_KEY_BYTES = 32
# The key to use if `data_dir` is not writable.
_KEY_OF_THIS_RUN = secrets.token_bytes(_KEY_BYTES)


class Version(NamedTuple):
    id: int
    file: str
    time_ms: int
    data: bytes
    #: The secrets in the files at that time. They are stored because only a loaded config tells.
    secrets: list[str]


class Versions:
    def __init__(self, data_dir: Path) -> None:
        self._folder = data_dir / "config-versions"

    def key(self) -> bytes:
        """The HMAC key for placeholders and file versions.

        It is stored, so they survive a restart.
        """
        path = self._folder / "key"
        with contextlib.suppress(OSError):
            if not path.exists():
                self._folder.mkdir(0o700, exist_ok=True)
                write_atomically(path, _KEY_OF_THIS_RUN)
            if len(key := path.read_bytes()) == _KEY_BYTES:
                return key
        return _KEY_OF_THIS_RUN

    def all(self) -> list[Version]:
        """Newest first."""
        return [version for each in self._ids() if (version := self.get(each))]

    def get(self, version_id: int) -> Version | None:
        try:
            fields = json.loads((self._folder / f"{version_id}.json").read_bytes())
            return Version(version_id, **fields | {"data": base64.b64decode(fields["data"])})
        except (OSError, ValueError, TypeError, KeyError):
            return None

    def keep(self, file: str, data: bytes, its_secrets: Iterable[str]) -> int:
        """Returns the new version's id. Raises OSError."""
        ids = self._ids()
        fields = {
            "file": file,
            "time_ms": wall_ms(),
            "data": base64.b64encode(data).decode(),
            "secrets": sorted(its_secrets),
        }
        newest = max(ids, default=0) + 1
        self._folder.mkdir(0o700, exist_ok=True)
        write_atomically(self._folder / f"{newest}.json", json.dumps(fields).encode())
        for old in ids[KEPT - 1 :]:
            (self._folder / f"{old}.json").unlink()
        return newest

    def _ids(self) -> list[int]:
        names = (path.stem for path in self._folder.glob("*.json"))
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)
