"""Saving tag lists with the config, and going back and forward through the history."""

import base64
import json
import os
from pathlib import Path

import pytest

from harness.configs import REGISTRY, loaded
from umhpy._config.editing import uploads, versions
from umhpy._config.editing.changes.draft_file import edit_draft
from umhpy._config.editing.changes.values import Change
from umhpy._config.editing.draft import MAIN_TOKEN, Author, Draft
from umhpy._config.editing.editor import CannotEdit, Editor
from umhpy._config.editing.saving import finish_interrupted_save
from umhpy._config.files import Files
from umhpy._config.load import load
from umhpy._config.problems import BadConfig

MAIN = "umhpy.yaml"
START = "name: edge1\n"
PRESS = """\
bridges:
  press:
    protocol: modbus
    connection: {url: "tcp://127.0.0.1:1"}
    tags_file: %s
"""


def rows(address):
    return f"name,address\nspeed,holding:{address}\n".encode()


class Folder:
    """A config's folder, with an editor on it as it is at each call."""

    def __init__(self, path):
        self.path = path
        (path / "data").mkdir(parents=True)
        self.write({MAIN: START})

    def write(self, files):
        """An edit on the gateway."""
        for name, data in files.items():
            (self.path / name).parent.mkdir(exist_ok=True)
            (self.path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        config = load(read := Files(self.path / MAIN), REGISTRY)
        versions.Versions(self.path / "data").note_edits(read, config.secrets, 0)
        versions.Versions(self.path / "data").remove_unused_uploads(read)

    @property
    def editor(self):
        return Editor(self.path / MAIN, REGISTRY, loaded(self.path / MAIN), self.path / "data")

    def save(self, text, lists, by="main token"):
        editor = self.editor
        return editor.save(MAIN, text, editor.version(MAIN), lists, Author(by))

    def go_to(self, version_id):
        editor = self.editor
        version = editor.versions.get(version_id)
        return self.save(editor.text_of(version), editor.lists_of(version))

    def address(self):
        press = loaded(self.path / MAIN).bridges.get("press")
        return press and press.tags["speed"].address

    def contents(self):
        """All that is in and beside the folder, except for the history."""
        paths = (p for p in self.path.parent.rglob("*") if "config-versions" not in p.parts)
        return {path: path.is_file() and path.read_bytes() for path in paths}


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "config")


def test_every_earlier_config_comes_back_with_its_lists(folder, monkeypatch):
    monkeypatch.setattr(versions, "wall_ms", iter(range(10**9, 0, -1000)).__next__)
    text = START + PRESS % "lists/Presse Süd.csv"
    folder.save(text, {"lists/Presse Süd.csv": rows(1)}, "token ute")
    folder.save(text, {"lists/Presse Süd.csv": rows(2)}, "token max")
    folder.write({"lists/Presse Süd.csv": rows(3)})
    folder.write({MAIN: START + PRESS % "own.csv", "own.csv": rows(4)})
    folder.write({MAIN: START + PRESS % "own.csv"})
    history = folder.editor.versions.all()
    assert [(each.id, each.by) for each in history] == [
        (4, "edit on the gateway"),
        (3, "edit on the gateway"),
        (2, "token max"),
        (1, "token ute"),
    ]
    for version_id, address in [(1, None), (3, 2), (5, 4), (2, 1), (1, None), (4, 3)]:
        folder.go_to(version_id)
        assert folder.address() == (address and f"holding:{address}")
    # What the editor has saved is not taken for an edit on the gateway.
    folder.write({})
    assert [each.by for each in folder.editor.versions.all()[:7]].count("main token") == 6


def test_two_editors_never_overwrite_each_others_list(folder):
    folder.save(text := START + PRESS % "a.csv", {"a.csv": rows(1)})
    read = folder.editor.version(MAIN)
    saved = folder.save(text, {"a.csv": rows(2)})
    assert saved.version == folder.editor.version(MAIN) != read
    with pytest.raises(CannotEdit, match="changed a tag list meanwhile"):
        folder.editor.save(MAIN, text, read, {"a.csv": rows(3)})
    folder.editor.save(MAIN, f"{text}# Only the text\n", read)
    assert folder.address() == "holding:2"
    draft = Draft(MAIN, text, {"a.csv": rows(3), "b.csv": rows(3)})
    assert [each.cause for each in folder.editor.check(draft, MAIN_TOKEN).warnings] == [
        "this replaces the list that is saved under this name",
        "no bridge names this list, so it is not saved",
    ]


def test_undoing_a_save_puts_its_list_back_unless_that_has_been_edited(folder):
    folder.save(text := START + PRESS % "a.csv", {"a.csv": rows(1)})
    saved = folder.save(text, {"a.csv": rows(2)})
    folder.editor.undo(saved)
    assert folder.address() == "holding:1"
    saved = folder.save(text, {"a.csv": rows(2)})
    folder.write({"a.csv": rows(3)})
    with pytest.raises(CannotEdit, match=r"changed a\.csv meanwhile"):
        folder.editor.undo(saved)


def test_a_list_is_saved_nowhere_but_in_a_file_of_its_own_inside_the_folder(folder, tmp_path):
    start = START + "include: more/*\napi: {tls: {cert: cert.txt}}\n"
    start += "outputs: {f: {type: file, folder: out}}\n"
    folder.write({"more/a": "bridges: {}", "cert.txt": "x", "notes.txt": "x", MAIN: start})
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/a.csv").write_bytes(rows(7))
    (folder.path / "linked").symlink_to(tmp_path / "outside")
    (folder.path / "link.csv").symlink_to(tmp_path / "outside/a.csv")
    (folder.path / "dangling.csv").symlink_to(tmp_path / "outside/b.csv")
    (folder.path / "folder.csv").mkdir()
    os.mkfifo(folder.path / "pipe.csv")
    before, editor = folder.contents(), folder.editor
    for message, names in {
        "inside the config's folder": ["../a.csv", "a/../../a.csv", f"{tmp_path}/outside/a.csv"],
        "a plain name": [
            *("", ".a.csv", "./a.csv", "a//b.csv", "a\\b.csv", "a\0.csv", "a\n.csv", "*.csv"),
            *("a.csv/", "a/b/c/d/e.csv", "ü" * 100 + ".csv", "p-1.dist-info/entry_points.txt"),
        ],
        "must end in": ["plugin.py", "a.pth", "b.yaml", "key.pem", "a.csv.sh", "token"],
        "part of the config's YAML": [MAIN, "more/a", "more/b.csv", "more/c/d.csv"],
        "is a link": ["link.csv", "dangling.csv", "linked/a.csv", "linked/new.csv"],
        "in the data folder": ["data/journal.db", "data/config-versions/9.json"],
        "for something else": ["cert.txt", "out/a.csv"],
        "is no tag list of the config": ["notes.txt", "folder.csv", "pipe.csv"],
    }.items():
        for name in names:
            with pytest.raises(BadConfig, match=message):
                editor.save(
                    MAIN, start + PRESS % json.dumps(name), editor.version(MAIN), {name: rows(1)}
                )
    with pytest.raises(BadConfig, match=r"a\.csv:"):
        folder.save(start + PRESS % "a.csv", {"a.csv": b"#!/bin/sh\n"})
    for lists in (
        {"a.csv": bytes(uploads.MAX_LIST_BYTES + 1)},
        {f"{n}.csv": b"" for n in range(uploads.MAX_LISTS + 1)},
    ):
        with pytest.raises(CannotEdit, match="100 lists with 16 MiB in all at most"):
            folder.save(start, lists)
    assert (folder.contents(), len(folder.editor.versions.all())) == (before, 1)


@pytest.mark.parametrize("failing", ["new/b.csv", "a.csv", MAIN])
def test_a_config_and_its_lists_are_saved_together_or_not_at_all(folder, monkeypatch, failing):
    folder.save(START + PRESS % "a.csv", {"a.csv": rows(1)})
    text = START + PRESS % "[a.csv, new/b.csv]"
    lists = {"new/b.csv": b"name,address\nb,coil:0\n", "a.csv": rows(2)}
    before, replace, at_crash = folder.contents(), Path.replace, {}

    def failing_once(source, target):
        if target == folder.path / failing and not at_crash:
            at_crash.update(folder.contents())
            raise OSError("the disk has failed")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", failing_once)
    with pytest.raises(CannotEdit, match="the disk has failed"):
        folder.save(text, lists)
    assert (folder.contents(), len(folder.editor.versions.all())) == (before, 1)

    # Had the gateway died at that moment, its next start would have finished the save.
    (folder.path / "new").mkdir()
    for path, data in at_crash.items():
        if data:
            path.write_bytes(data)
    finish_interrupted_save(folder.path / MAIN)
    saved = {folder.path / name: data for name, data in (lists | {MAIN: text.encode()}).items()}
    assert folder.contents() == before | saved | {folder.path / "new": False}


def test_a_kill_at_any_step_of_a_save_leaves_no_partial_file(folder, monkeypatch):
    folder.save(START + PRESS % "a.csv", {"a.csv": rows(1)})
    before, at_kills, sync = folder.contents(), [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: (at_kills.append(folder.contents()), sync(file)))
    lists = {"new/b.csv": b"name,address\nb,coil:0\n", "a.csv": rows(2)}
    folder.save(START + PRESS % "[a.csv, new/b.csv]", lists)
    after, outcomes = folder.contents(), []
    monkeypatch.undo()
    for at_kill in at_kills:
        for path in filter(Path.is_file, folder.contents()):
            path.unlink()
        for path in filter(at_kill.get, at_kill):
            path.write_bytes(at_kill[path])
        finish_interrupted_save(folder.path / MAIN)
        outcomes.append([before | {folder.path / "new": False}, after].index(folder.contents()))
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {0, 1}


def test_unused_uploads_are_removed_but_no_file_of_the_user(folder, monkeypatch):
    monkeypatch.setattr(versions, "KEPT", 2)

    def upload(name, number=1, rest=""):
        folder.save(START + PRESS % name + rest, {name: rows(number)})
        folder.write({})

    def names():
        found = {str(path.relative_to(folder.path.parent)) for path in folder.contents()}
        return {name.partition("/")[2] for name in found} - {"", "data", MAIN}

    folder.write({"own.csv": rows(1), "same.csv": rows(1), MAIN: START + PRESS % "own.csv"})
    upload("own.csv", 2)
    for name in ("same.csv", "edited.csv", "shared/a.csv", "commented.csv", "twice.csv"):
        upload(name)
        if name == "edited.csv":
            folder.write({name: rows(3)})
        elif name == "shared/a.csv":
            folder.write({"shared/notes.txt": "mine"})
    upload("twice.csv", 2, "# commented.csv\n")
    for number in range(6):
        upload(f"f{number}/deep/{number}.csv", rest="# commented.csv\n")
    kept = {"own.csv", "same.csv", "edited.csv", "shared", "shared/notes.txt", "commented.csv"}
    needed = {name for n in (3, 4, 5) for name in (f"f{n}", f"f{n}/deep", f"f{n}/deep/{n}.csv")}
    assert names() == kept | needed

    # An edit that has not been loaded yet may name any list.
    load(read := Files(folder.path / MAIN), REGISTRY)
    monkeypatch.setattr(versions, "KEPT", 0)
    folder.save(START + PRESS % "f5/deep/5.csv", {})
    (folder.path / MAIN).write_text(START + PRESS % "f3/deep/3.csv")
    versions.Versions(folder.path / "data").remove_unused_uploads(read)
    assert names() == kept | needed


def test_the_history_is_bounded_and_says_which_lists_it_has_dropped(folder, monkeypatch):
    monkeypatch.setattr(versions, "KEPT", 8)
    monkeypatch.setattr(versions, "MAX_CONTENTS", 4000)
    for n in range(12):
        folder.save(START + PRESS % "a.csv", {"a.csv": rows(n) + b"\n" * 900})
    editor = folder.editor
    assert [each.id for each in editor.versions.all()] == [*range(12, 4, -1)]
    is_kept = [editor.lists_of(each)["a.csv"] is not None for each in editor.versions.all()]
    assert is_kept == [True] * 3 + [False] * 5
    kept = (folder.path / "data/config-versions/contents").iterdir()
    assert sum(path.stat().st_size for path in kept) <= 4000


def test_the_first_releases_history_goes_on_and_damaged_files_are_ignored(folder):
    history = folder.path / "data/config-versions"
    old = {"file": MAIN, "time_ms": 5, "data": base64.b64encode(b"name: old\n").decode()}
    (history / "7.json").write_text(json.dumps(old | {"secrets": []}))
    (history / "6.json").write_text("[")
    (history / "current.json").write_text("[1]")
    folder.go_to(7)
    assert (folder.path / MAIN).read_text() == "name: old\n"
    assert [(v.id, v.by) for v in folder.editor.versions.all()] == [(8, "main token"), (7, None)]


def test_the_history_hides_a_secret_that_an_edit_on_the_gateway_has_removed(folder, monkeypatch):
    monkeypatch.setenv("WORD", "pw-from-env")
    output = "outputs: {o: {type: mqtt, url: 'mqtt://h', username: u, password: *word}}\n"
    folder.write({MAIN: f"{START}api: {{token: '${{WORD}}'}}\nx-a: &word pw-typed\n{output}"})
    folder.write({MAIN: f"{START}x-a: &word pw-typed\n"})
    editor = folder.editor
    assert "pw-typed" not in editor.text(MAIN) + editor.text_of(editor.versions.all()[0])
    kept = [path for path in (folder.path / "data").rglob("*") if path.is_file()]
    assert not any(b"pw-from-env" in path.read_bytes() for path in kept)
    assert {path.stat().st_mode & 0o077 for path in kept} == {0}


def test_a_change_goes_to_the_file_that_has_its_path_or_says_where_that_comes_from(folder):
    template = (
        "templates:\n  t:\n    protocol: modbus\n    tags: {a: 'coil:0', b: {address: 'coil:1'}}\n"
    )
    oven = "bridges:\n  oven:\n    template: t\n    connection: {url: 'tcp://127.0.0.1:2'}\n"
    main = f"{START}include: more.yaml\n{template}{PRESS % 'a.csv'}"
    folder.write({MAIN: main, "more.yaml": oven.replace("\n", "\r\n"), "a.csv": rows(1)})
    editor = folder.editor

    def edit(path, value, file=None):
        return edit_draft(editor, REGISTRY, file, None, [Change(tuple(path.split(".")), value)])

    # In the template the default may be overridden, and a short form would replace its keys.
    file, result = edit("bridges.oven.tags.b", {"address": "coil:2", "invert": False})
    oven += '    tags:\n      b: {address: "coil:2", invert: false}\n'
    assert (file, result.text) == ("more.yaml", oven)
    for path, value, message in [
        ("bridges.press.tags.speed", None, "speed: comes from a tag list"),
        ("bridges.press.tags.speed.scale", 2, "speed: comes from a tag list"),
        ("bridges.oven.tags.a", None, "a: comes from the template t"),
        ("bridges.oven.tags.a.invert", True, "a: comes from the template t"),
    ]:
        with pytest.raises(BadConfig, match=message):
            edit(path, value)
    with pytest.raises(BadConfig, match=r"oven: is in more\.yaml"):
        edit("bridges.oven.state", "stopped", MAIN)
    editor.save(file, result.text, editor.version(file))
    assert (folder.path / file).read_bytes() == oven.replace("\n", "\r\n").encode()


def test_each_line_keeps_its_line_end(folder):
    folder.write({MAIN: b"\xef\xbb\xbf# a\n# b\r\nname: edge1\n# c"})
    _, result = edit_draft(folder.editor, REGISTRY, None, None, [Change(("location",), "x")])
    folder.save(result.text, {})
    expected = b"\xef\xbb\xbf# a\n# b\r\nname: edge1\nlocation: x\r\n# c"
    assert (folder.path / MAIN).read_bytes() == expected
