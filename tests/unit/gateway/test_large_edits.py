"""Work that is spread over turns of the event loop, or done in a thread, has the same result."""

import asyncio
import json
import random

import pytest
from gateway_rig import Rig, bridge

from harness import in_virtual_time
from umhpy._outputs import message_renderer
from umhpy._store import tag_schema
from umhpy._store.reader import LogReader
from umhpy._store.tag_schema import StoredTag, TagSchema
from umhpy._tags import registry, schema


def rows_after(store, position):
    while row := store.row_after(position):
        yield row
        position = row.id


def stored_after(store, position):
    """The names of the tags that have got a value, and of those that have been removed."""
    reader = LogReader(store)
    batches = [b for row in rows_after(store, position) for b in reader.batches(row, is_backlog=0)]
    return (
        sorted(sample.tag.name for batch in batches for sample in batch.samples),
        sorted(removal.tag.name for batch in batches for removal in batch.removals),
    )


@pytest.mark.parametrize("large", [0, 2000])
@in_virtual_time
async def test_an_edit_stores_only_what_has_changed(tmp_path, monkeypatch, large):
    monkeypatch.setattr(registry, "_LARGE_BRIDGE", large)
    monkeypatch.setattr(schema, "TAGS_AT_ONCE", 3)
    rig, rng = Rig(tmp_path), random.Random(1)
    tags = {f"t{n}": f"a{n}" for n in range(10)}
    rig.devices["press"].values |= {f"a{n}": n for n in range(20)}
    async with rig.running(bridges={"press": bridge("press", tags, read={"heartbeat": "1h"})}):
        for _ in range(8):
            await asyncio.sleep(3)
            old, position = tags, rig.services.store.last_row
            kept = rng.sample(sorted(old), len(old) - rng.choice([0, 2]))
            tags = {name: old[name] for name in kept}
            tags |= {f"t{rng.randrange(20)}": f"a{rng.randrange(20)}" for _ in range(3)}
            rig.config["bridges"]["press"]["tags"] = tags
            rig.save()
            await asyncio.sleep(3)
            assert rig.values() == {"press": {name: int(at[1:]) for name, at in tags.items()}}
            assert stored_after(rig.services.store, position) == (
                sorted(name for name in tags if old.get(name) != tags[name]),
                sorted(old.keys() - tags.keys()),
            )


@in_virtual_time
async def test_many_bridges_are_applied_over_many_turns_of_the_loop(tmp_path):
    rig, applied = Rig(tmp_path), []
    async with rig.running(bridges={f"d{n}": bridge(f"d{n}", {"a": "a"}) for n in range(40)}):
        tags = rig.services.tags
        while len(tags.bridges) < 40:
            before = len(tags.bridges)
            await asyncio.sleep(0)
            applied.append(len(tags.bridges) - before)
        assert max(applied) <= 16
        await rig.reaches("healthy")


@in_virtual_time
async def test_an_output_loads_a_large_schema_in_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(message_renderer, "TAGS_AT_ONCE", 4)
    rig = Rig(tmp_path)
    async with rig.running(bridges={"d": bridge("d", {f"t{n}": "a" for n in range(10)})}):
        await rig.reaches("healthy")
        await asyncio.sleep(1)
        store = rig.services.store
        *_, row = rows_after(store, 0)
        in_steps, at_once = (message_renderer.MessageRenderer(store) for _ in range(2))
        # The core reads a schema of the usual size in one step.
        assert at_once.prepare(row)
        monkeypatch.setattr(message_renderer, "_CHARACTERS_IN_ONE_STEP", 0)
        assert [in_steps.prepare(row) for _ in range(3)] == [False, False, True]
        messages = [list(part) for part in in_steps.parts(row)]
        assert messages
        assert messages == [list(part) for part in at_once.parts(row)]


@pytest.mark.parametrize("alarms", [(), ("t1",)])
def test_a_schema_is_the_same_json_whatever_its_parts_are(monkeypatch, alarms):
    monkeypatch.setattr(tag_schema, "_CHARACTERS_AT_ONCE", 10)
    monkeypatch.setattr(tag_schema, "TAGS_AT_ONCE", 3)
    rng, pieces = random.Random(2), ['"', "]", "],[", '"],[', "\\", '"tags":[', "]]", "ü"]
    for size in range(40):
        texts = ("".join(rng.choices(pieces, k=rng.randrange(4))) for _ in range(size))
        tags = [StoredTag(f"t{n}", "_raw", text, None, text) for n, text in enumerate(texts)]
        whole = TagSchema("tags", "umh/v1/tags", tags, None, alarms)
        text = whole.dumps()
        assert text == json.dumps(json.loads(text), separators=(",", ":"))
        assert json.loads(text)["tags"] == list(map(list, tags))
        assert TagSchema.loads(text) == whole
