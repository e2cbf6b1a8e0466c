"""Replaces several files together: after an error or a crash, all are old or all are new.

Each new file is first written beside its old one. A note beside the config then lists them, until
all have been renamed. If the gateway finds that note when it starts, it renames the rest.
An earlier note lists the files that are being written, so that a start can remove what is left.
"""

import contextlib
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from umhpy._util.atomic_file import write_atomically, write_synced


class Replacement(NamedTuple):
    path: Path
    #: What the file must still hold, or None if it must not exist.
    old: bytes | None
    new: bytes


class ChangedMeanwhile(Exception):
    """Its argument is the file's name."""


def replace_together(main: Path, replacements: Sequence[Replacement]) -> None:
    """A file keeps its owner and mode, and a new one gets those of `main`.

    Raises OSError and ChangedMeanwhile.
    """
    with _noting_partials(main, replacements), contextlib.ExitStack() as undo:
        for path, old, new in replacements:
            if old is not None and not os.access(path, os.W_OK):
                raise PermissionError("it is read-only")
            for folder in reversed([each for each in path.parents if not each.exists()]):
                folder.mkdir()
                undo.callback(_quietly, folder.rmdir)
            undo.callback(_quietly, _partial(path).unlink)
            _prepare(path, new, like=main if old is None else path)
        for path, old, _ in replacements:
            if _contents(path) != old:
                raise ChangedMeanwhile(path.name)
        if len(replacements) > 1:
            undo.callback(_quietly, _note(main).unlink)
            olds = {str(path.absolute()): _digest(old) for path, old, _ in replacements}
            write_atomically(_note(main), json.dumps(olds).encode())
            _sync_folders([main, *(each.path for each in replacements)])
        for each in replacements:
            _partial(each.path).replace(each.path)
            undo.callback(_put_back, each)
        undo.pop_all()
    with contextlib.suppress(OSError):
        _sync_folders([each.path for each in replacements])
        _note(main).unlink()


def finish_interrupted_save(main: Path) -> None:
    """A file that someone has edited since the crash stays as it is."""
    with contextlib.suppress(OSError, ValueError):
        if _note(main).exists():
            for name, old in json.loads(_note(main).read_bytes()).items():
                if _partial(path := Path(name)).exists() and _digest(_contents(path)) == old:
                    _partial(path).replace(path)
            _note(main).unlink()
        for name in json.loads(_note_of_partials(main).read_bytes()):
            _partial(Path(name)).unlink(missing_ok=True)
        _note_of_partials(main).unlink()
    for note in (_note(main), _note_of_partials(main)):
        _quietly(note.with_name(f"{note.name}.partial").unlink)


@contextlib.contextmanager
def _noting_partials(main: Path, replacements: Sequence[Replacement]) -> Iterator[None]:
    names = [str(each.path.absolute()) for each in replacements]
    # An included file may be writable although the main file's folder is not.
    _quietly(lambda: write_atomically(_note_of_partials(main), json.dumps(names).encode()))
    try:
        yield
    finally:
        _quietly(_note_of_partials(main).unlink)


def _prepare(path: Path, data: bytes, like: Path) -> None:
    partial = _partial(path)
    # If it is a link, writing would follow it.
    partial.unlink(missing_ok=True)
    write_synced(partial, data)
    shutil.copymode(like, partial)
    with contextlib.suppress(PermissionError):
        os.chown(partial, like.stat().st_uid, like.stat().st_gid)


def _put_back(replaced: Replacement) -> None:
    path, old, _ = replaced
    if old is None:
        path.unlink()
    else:
        _prepare(path, old, like=path)
        _partial(path).replace(path)


def _sync_folders(paths: Sequence[Path]) -> None:
    for folder in {path.parent for path in paths}:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _quietly(action: Callable[[], object]) -> None:
    with contextlib.suppress(OSError):
        action()


def _contents(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _digest(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name}.partial")


def _note(main: Path) -> Path:
    return main.with_name(f".{main.name}.saving")


def _note_of_partials(main: Path) -> Path:
    return main.with_name(f".{main.name}.writing")
