"""The tag lists and folders that uploads have created, so that they can be removed again.

A file that was there before an upload is the user's, and so is one that was edited afterwards.
Neither is in the record, and nothing else is ever removed.
"""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from umhpy._util.atomic_file import write_atomically

# It stands in the record in place of a hash.
_FOLDER = "folder"


class CreatedFiles:
    """The record has each one's hash, by its name in the config's folder. Raises OSError."""

    def __init__(self, record: Path, folder: Path) -> None:
        self._record, self._folder = record, folder
        try:
            self._hashes: dict[str, str] = dict(json.loads(record.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            self._hashes = {}

    def __len__(self) -> int:
        return len(self._hashes)

    @contextlib.contextmanager
    def uploading(self, lists: Mapping[str, bytes]) -> Iterator[None]:
        """The `with` block saves these lists. They are recorded first, as a crash may end it."""
        before, after = self._hashes, dict(self._hashes)
        for name, data in lists.items():
            if not (self._folder / name).exists() or self._is_unchanged(name):
                after[name] = _digest(data)
            missing = (each for each in Path(name).parents if not (self._folder / each).exists())
            after |= dict.fromkeys(map(str, missing), _FOLDER)
        self._save(after)
        try:
            yield
        except BaseException:
            self._save(before)
            raise

    def remove_unless(self, is_needed: Callable[[str], bool]) -> None:
        left = {}
        # In this order, a folder comes after all that is in it.
        for name, its_hash in sorted(self._hashes.items(), reverse=True):
            path = self._folder / name
            if its_hash == _FOLDER and path.is_dir() and not path.is_symlink():
                if any(path.iterdir()):
                    left[name] = its_hash
                else:
                    path.rmdir()
            elif path.exists() and is_needed(name):
                left[name] = its_hash
            elif self._is_unchanged(name):
                path.unlink()
        self._save(left)

    def _is_unchanged(self, name: str) -> bool:
        path = self._folder.resolve() / name
        # An upload never goes through a link, so the user has made any that is there now.
        is_plain_file = name in self._hashes and path.is_file() and path.resolve() == path
        return is_plain_file and _digest(path.read_bytes()) == self._hashes[name]

    def _save(self, hashes: dict[str, str]) -> None:
        if hashes != self._hashes:
            write_atomically(self._record, json.dumps(hashes).encode())
            self._hashes = hashes


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
