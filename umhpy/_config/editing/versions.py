"""The history: the texts and tag lists that edits have replaced, and who has replaced them.

It is the folder `config-versions` in `data_dir`, which only the owner can read, as the texts may
hold secrets. `<id>.json` is one version of one YAML file. The ids rise, so the order does not
depend on the clock. `current.json` says what each file holds now, so that its text is still known
after someone has edited it on the gateway. `contents/` has those texts and all lists, by hash.
`created.json` is the record of `created_files`.
"""

import base64
import contextlib
import hashlib
import json
import secrets
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from umhpy._config.editing.created_files import CreatedFiles
from umhpy._config.editing.draft import EDIT_ON_GATEWAY, Author
from umhpy._config.files import Files, stamp
from umhpy._config.text import readable
from umhpy._util.atomic_file import write_atomically
from umhpy._util.clock import wall_ms

KEPT = 50
#: The size of a YAML file that can be edited remotely.
MAX_BYTES = 1 << 20
#: The size of `contents/`. Past it, the oldest versions lose their lists.
MAX_CONTENTS = 64 << 20
#: Edits on the gateway are noticed in this many YAML files.
MAX_FOLLOWED = 100
_KEY_BYTES = 32
# The key to use if `data_dir` is not writable.
_KEY_OF_THIS_RUN = secrets.token_bytes(_KEY_BYTES)
# The editor and the config worker each have a thread.
_lock = threading.Lock()


class Version(NamedTuple):
    id: int
    file: str
    #: When it was replaced.
    time_ms: int
    data: bytes
    #: The secrets in the files at that time. They are stored because only a loaded config tells.
    secrets: list[str]
    #: Who has replaced it. The first release did not record that, nor the lists.
    by: str | None
    #: The hashes of the tag lists that the file named, by their names.
    lists: dict[str, str]
    #: Likewise, the lists that were saved when it was replaced.
    uploaded: dict[str, str]


class _State(NamedTuple):
    """The hashes of a YAML file and of the lists that it names."""

    text: str
    lists: dict[str, str]
    secrets: list[str]

    def is_replaced_by(self, other: "_State") -> bool:
        is_list_changed = any(other.lists.get(n, old) != old for n, old in self.lists.items())
        return self.text != other.text or is_list_changed


def content_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class Versions:
    def __init__(self, data_dir: Path) -> None:
        self._folder = data_dir / "config-versions"
        self._contents = self._folder / "contents"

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
            fields = {"by": None, "lists": {}, "uploaded": {}} | fields
            return Version(version_id, **fields | {"data": base64.b64decode(fields["data"])})
        except (OSError, ValueError, TypeError, KeyError):
            return None

    def content(self, its_hash: str) -> bytes | None:
        """None if it is no longer kept, or is damaged."""
        with contextlib.suppress(OSError, ValueError):
            if content_hash(data := (self._contents / its_hash).read_bytes()) == its_hash:
                return data
        return None

    def note_edits(self, files: Files, its_secrets: Iterable[str], now_ms: int) -> None:
        """Keeps what edits on the gateway have replaced. `files` have been loaded.

        Raises OSError.
        """
        with _lock:
            paths = (files.folder / name for name in files.contents)
            if all(stamp(path) == files.stamps.get(path) for path in paths):
                self._note_edits(files, its_secrets, now_ms)

    def remove_unused_uploads(self, files: Files) -> None:
        """Removes the uploaded lists that neither `files` nor any version names.

        `files` must be those of the running config and of the last good copy. Raises OSError.
        """

        @cache
        def in_history() -> set[str]:
            return {name for each in self.all() for name in (*each.lists, *each.uploaded)}

        def is_needed(name: str) -> bool:
            if name in files.contents or name in in_history():
                return True
            # An unused template may name it, or a bridge that is commented out.
            texts = (readable(files.contents[file]) for file in files.documents)
            return any(Path(name).name in text for text in texts)

        with _lock:
            created = self._created(files)
            if created and all(stamp(path) == then for path, then in files.stamps.items()):
                created.remove_unless(is_needed)

    def _created(self, files: Files) -> CreatedFiles:
        return CreatedFiles(self._folder / "created.json", files.folder)

    @contextlib.contextmanager
    def saving(
        self,
        file: str,
        author: Author,
        before: Files,
        after: Files,
        its_secrets: Iterable[str],
    ) -> Iterator[int]:
        """Keeps the file as it is `before` the save in the `with` block, and gives its id.

        Raises OSError.
        """
        with _lock:
            now_ms = wall_ms()
            known = self._note_edits(before, its_secrets, now_ms)
            uploaded = {
                name: content_hash(data)
                for name, data in after.lists.items()
                if before.contents.get(name) != data
            }
            state = self._state(before, file, known)
            # The save may replace a list that another file names.
            replaced = self._store(before, uploaded.keys() & before.contents.keys())
            state.lists.update(replaced)
            for its_hash in replaced.values():
                # This is about to be the only copy, so it has to survive a power loss.
                if (data := self.content(its_hash)) is not None:
                    write_atomically(self._contents / its_hash, data)
            kept = self._keep(file, before.contents[file], state, author, now_ms, uploaded)
            try:
                with self._created(before).uploading({n: after.contents[n] for n in uploaded}):
                    yield kept
            except BaseException:
                (self._folder / f"{kept}.json").unlink()
                raise
            # The save has happened, whether or not this can be noted.
            with contextlib.suppress(OSError):
                self._set_current(self._states(after, known))

    def _note_edits(self, files: Files, its_secrets: Iterable[str], now_ms: int) -> list[str]:
        """Returns the secrets that are written in the files."""
        earlier = self._current()
        known = {*its_secrets, *(each for state in earlier.values() for each in state.secrets)}
        typed = typed_in(files, known)
        states = self._states(files, typed)
        for file, state in states.items():
            old = earlier.get(file)
            if old and old.is_replaced_by(state) and (data := self.content(old.text)) is not None:
                self._keep(file, data, old, EDIT_ON_GATEWAY, now_ms, {})
        if states != earlier:
            self._set_current(states)
        return typed

    def _states(self, files: Files, typed: list[str]) -> dict[str, _State]:
        return {file: self._state(files, file, typed) for file in _editable(files)[:MAX_FOLLOWED]}

    def _state(self, files: Files, file: str, typed: list[str]) -> _State:
        text = self._store(files, [file])[file]
        return _State(text, self._store(files, files.lists_named_in(file)), typed)

    def _store(self, files: Files, names: Iterable[str]) -> dict[str, str]:
        """Returns the hashes of these files, and keeps as many of them as there is room for."""
        self._folder.mkdir(0o700, exist_ok=True)
        self._contents.mkdir(0o700, exist_ok=True)
        hashes, room = {}, MAX_CONTENTS // 4
        for name in names:
            data = files.contents[name]
            hashes[name] = content_hash(data)
            if len(data) <= room:
                room -= len(data)
                if self.content(hashes[name]) is None:
                    # It is not synced, as there may be thousands. Its hash shows if it is damaged.
                    (path := self._contents / hashes[name]).touch(0o600)
                    path.write_bytes(data)
        return hashes

    def _keep(
        self,
        file: str,
        data: bytes,
        state: _State,
        author: Author,
        now_ms: int,
        uploaded: Mapping[str, str],
    ) -> int:
        fields = {
            "file": file,
            "time_ms": now_ms,
            "data": base64.b64encode(data).decode(),
            "secrets": state.secrets,
            "by": author.name,
            "lists": state.lists,
            "uploaded": uploaded,
        }
        newest = max(self._ids(), default=0) + 1
        write_atomically(self._folder / f"{newest}.json", json.dumps(fields).encode())
        return newest

    def _current(self) -> dict[str, _State]:
        try:
            states = json.loads((self._folder / "current.json").read_bytes())
            return {file: _State(**fields) for file, fields in states.items()}
        except (OSError, ValueError, TypeError, AttributeError):
            return {}

    def _set_current(self, states: Mapping[str, _State]) -> None:
        fields = {file: state._asdict() for file, state in states.items()}
        write_atomically(self._folder / "current.json", json.dumps(fields).encode())
        for old in self._ids()[KEPT:]:
            (self._folder / f"{old}.json").unlink()
        wanted = [state.text for state in states.values()]
        wanted += (each for state in states.values() for each in state.lists.values())
        wanted += (each for version in self.all() for each in version.lists.values())
        sizes = {path.name: path.stat().st_size for path in self._contents.iterdir()}
        room = MAX_CONTENTS
        for name in wanted:
            if name in sizes and sizes[name] <= room:
                room -= sizes.pop(name)
        for name in sizes:
            (self._contents / name).unlink()

    def _ids(self) -> list[int]:
        names = (path.stem for path in self._folder.glob("*.json"))
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)


def _editable(files: Files) -> list[str]:
    return [file for file in files.documents if len(files.contents[file]) <= MAX_BYTES]


def typed_in(files: Files, known: Iterable[str]) -> list[str]:
    """Only secrets that are written in a file are kept. Those from the environment never are."""
    missing = set(known)
    everything = sorted(missing)
    for file in _editable(files) if missing else ():
        text = readable(files.contents[file])
        missing = {secret for secret in missing if not _is_written_in(text, secret)}
    return [secret for secret in everything if secret not in missing]


def _is_written_in(text: str, secret: str) -> bool:
    in_double_quotes = json.dumps(secret, ensure_ascii=False)[1:-1]
    return secret in text or in_double_quotes in text or secret.replace("'", "''") in text
