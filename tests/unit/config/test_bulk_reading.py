"""The fast ways of reading a tag list give what reading it row by row gives."""

import random
from pathlib import Path

import pytest
from test_reloading import outcome

from umhpy._config.tag_list import reader, sheets
from umhpy._config.tags import TagCollector

CONFIG = """\
name: edge
bridges:
  press:
    protocol: modbus
    connection: {url: "tcp://127.0.0.1:5001", addressing: zero-based}
    tags: {own: "holding:1", Öl: {address: "holding:1"}}
    tags_file: {path: tags.csv, defaults: {unit: m}}
"""
ROUNDS = 150
USUAL = {
    "address": ["holding:1", "holding:2", "7"],
    "scale": ["", "0.1"],
    "description": ["", "Feed"],
    "colour": ["red", ""],
    "FC": ["", "3"],
}
ODD = [
    *("", "-", " ", "n/a", "name", "address", "own", "Ol", "t1", "# no", "// no", "'=a", "a b"),
    *("a.", ".a", "a..b", "x" * 501, "7 ", " 7", "7.1", "holding:1[2]", "1,5", '"1,5"', '"a\nb"'),
    *('"', "a\0", "0010", "10h", "t1_SF", "\n", "\n,,\n", "holding:70000"),
]


def random_list(rng):
    headings = ["name", "address", *rng.sample(list(USUAL)[1:], rng.randrange(3))]
    rng.shuffle(headings)
    rows = [[rng.choice(USUAL.get(h, [f"t{n}"])) for h in headings] for n in range(7)]
    for _ in range(rng.choice([0, 1, 1, 1, 2])):
        rng.choice(rows)[rng.randrange(len(headings))] = rng.choice(ODD)
    if rng.random() < 0.1:
        rng.choice(rows).pop()
    return rng.choice(["", "Title\n\n"]) + "\n".join(map(",".join, [headings, *rows]))


def seen():
    config, result = outcome(None)
    return result, config and list(config.bridges["press"].tags)


def test_a_list_gives_the_same_tags_notes_and_problems_either_way(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(reader, "ROWS_AT_ONCE", 3)
    monkeypatch.setattr(sheets, "ROWS_AT_ONCE", 3)
    Path("umhpy.yaml").write_text(CONFIG, "utf-8")
    rng, accepted = random.Random(0), 0
    for _ in range(ROUNDS):
        Path("tags.csv").write_text(text := random_list(rng))
        fast = seen()
        with pytest.MonkeyPatch.context() as slow:
            slow.setattr(sheets, "_READ_EARLY", 0)
            slow.setattr(reader.TagList, "_take_all", lambda *_: False)
            slow.setattr(TagCollector, "_named_in_bulk", lambda *_: None)
            assert seen() == fast, text
        accepted += bool(fast[1])
    assert 0.2 < accepted / ROUNDS < 0.8
