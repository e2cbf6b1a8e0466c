"""What the views show, and that they show it once."""

import asyncio
import contextlib
import hashlib
import random
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from postgres_rig import DAY, ONE_SERVER, Database, Log, now_ms

from harness.promises import assert_promised
from umhpy.plugin import LinkError
from umhpy.plugins.postgres.output import PostgresOutput
from umhpy.plugins.postgres.pace import Pace
from umhpy.testing import assert_output_conforms

pytestmark = ONE_SERVER
MIGRATIONS = Path(__file__).parents[3] / "plugins/postgres/migrations"
TIME_MS = "(extract(epoch FROM time) * 1000)::bigint"


def test_the_views_and_the_released_migrations_are_those_that_are_promised(db):
    """The tables may change, but only in a new migration, which existing databases then get too."""
    db.execute("CREATE SCHEMA umhpy")
    digests = []
    for path in sorted(MIGRATIONS.glob("*.sql"), key=lambda path: int(path.stem)):
        db.execute(f"SET search_path TO umhpy; {path.read_text()}")
        words = re.sub(r"--.*", "", path.read_text()).split()
        digests.append(f"{path.name} {hashlib.sha256(' '.join(words).encode()).hexdigest()[:16]}")
    assert_promised("PostgreSQL migration", digests)
    columns = db.column(
        "SELECT concat_ws(' ', table_name, ordinal_position, column_name, data_type) "
        "FROM information_schema.columns JOIN information_schema.views "
        "USING (table_schema, table_name) WHERE table_schema = 'umhpy'"
    )
    assert_promised("PostgreSQL view", columns)


def test_it_conforms(db):
    def read_back(bridge):
        rows = db.query(
            f"SELECT tag, {TIME_MS}, value, text FROM umhpy.samples WHERE bridge = '{bridge}'"
        )
        return [
            (tag, time_ms, value if text is None else text if value is None else int(text))
            for tag, time_ms, value, text in rows
        ]

    @contextlib.contextmanager
    def outage():
        db.server.kill()
        yield
        db.server.start()

    assert_output_conforms(
        PostgresOutput,
        settings={"url": db.url},
        read_back=read_back,
        outage=outage,
        exactly_once=True,
    )


def test_the_views_have_the_promised_columns_and_values(db):
    log, name = Log(), "x'); DROP TABLE series; --"
    samples = [
        *map(log.sample, (True, False, 23.4, 2**53, -(2**53) - 1, "", "7")),
        log.sample(1.5, "uncertain"),
        log.sample("on", "uncertain"),
        log.sample(None, "bad", name=name),
    ]
    fields = {"serial": 2**64 - 1, "weight": 0.1, "ok": True, "by": 'Jörg "J"'}
    record = log.record("a'1", **fields)
    assert db.write(log.batch(*samples, record), schema="order") == []

    columns = "SELECT attname || ' ' || format_type(atttypid, NULL) FROM pg_attribute"
    names = "location text, bridge text, {} text, time timestamp with time zone, "
    for view, expected in {
        "samples": names.format("tag") + "value double precision, text text, quality text",
        "records": names.format("name") + "id text, fields jsonb",
    }.items():
        found = db.column(
            f"{columns} WHERE attrelid = '\"order\".{view}'::regclass ORDER BY attnum"
        )
        assert ", ".join(found) == expected
    rows = db.query(f'SELECT *, {TIME_MS} FROM "order".samples ORDER BY time')
    assert {row[:2] for row in rows} == {("acme/press", "press")}
    assert [(row[2], row[7]) for row in rows] == [(s.tag.name, s.timestamp_ms) for s in samples]
    assert [row[4:7] for row in rows] == [
        *((number, None, "good") for number in (1, 0, 23.4, 2**53)),
        (-(2**53), "-9007199254740993", "good"),
        (None, "", "good"),
        (None, "7", "good"),
        (1.5, None, "uncertain"),
        (None, "on", "uncertain"),
        (None, None, "bad"),
    ]
    assert db.query(
        f'SELECT location, bridge, name, {TIME_MS}, id, fields FROM "order".records'
    ) == [("acme/press", "press", "part", record.timestamp_ms, "a'1", fields)]


def test_a_refused_row_is_set_aside_once_and_the_rest_flow(server):
    db, log = Database(server, "ENCODING LATIN1 TEMPLATE template0"), Log()
    db.write(log.batch(0))
    db.execute("ALTER TABLE umhpy.number_rows ADD CONSTRAINT not_13 CHECK (value <> 13)")
    refused = [
        (log.sample("a\0b"), "0x00"),
        (log.sample("温度"), "LATIN1"),
        (log.sample(13), "not_13"),
        (log.sample(1, at=2**62), "outside the years"),
        (log.sample(1, at=-(2**62)), "outside the years"),
        (log.record("1", note="a\0b"), "Unicode"),
        (log.record("2", at=2**62), "outside the years"),
        (log.record(random.Random(1).randbytes(5000).hex()), "index row"),
    ]
    batch = log.batch(*range(1, 10), *(item for item, _ in refused), "Öl", log.record("3"))
    letters = db.write(batch)
    assert len(letters) == len(refused)
    for item, saying in refused:
        assert saying in next(letter.reason for letter in letters if letter.item is item)
    assert db.write(batch) == []
    assert db.values("text IS NULL") == list(range(10))
    assert db.column("SELECT text FROM umhpy.samples WHERE text IS NOT NULL") == ["Öl"]
    assert db.column("SELECT id FROM umhpy.records") == ["3"]


def test_a_restored_store_repeats_nothing_and_loses_nothing(db):
    log, restored, at = Log(), Log(), now_ms()
    old = [1, "a", log.sample(None, "bad"), log.sample(2, "uncertain"), log.record("r1")]
    backed_up = log.batch(*old)
    db.write(backed_up, log.batch(3), log.batch(4))

    # Its positions start again, and a record may be read again at a later time.
    restored.batch()
    same_time = [restored.sample(value, at=at + DAY) for value in (5, 6, "b", "c")]
    new = restored.batch(*same_time, restored.record("r1", at + DAY), restored.record("r2"))
    assert db.write(replace(backed_up, store_id=restored.store_id), new) == []
    found = db.column("SELECT coalesce(text, value::text, quality) FROM umhpy.samples")
    assert sorted(found) == [*"123456ab", "bad", "c"]
    assert db.column("SELECT id FROM umhpy.records ORDER BY id") == ["r1", "r2"]


def test_rows_that_were_deleted_do_not_come_back_with_a_repeated_batch(db):
    log = Log()
    first = log.batch(1)
    db.write(first)
    db.execute("DELETE FROM umhpy.number_rows")
    db.write(first, log.batch(2))
    assert db.values() == [2]


def test_gateways_that_start_together_and_are_cut_off_anywhere_write_each_row_once(db):
    async def gateway(number):
        rng, log, at = random.Random(number), Log(f"press{number % 2}"), now_ms()
        batches = [
            log.batch(
                log.sample(number * 100 + n, at=at - n % 3 * 7 * DAY),
                f"{number * 100 + n}",
                log.record(f"{number * 100 + n}"),
            )
            for n in range(12)
        ]
        done = 0
        while done < len(batches):
            # After a crash, the gateway's own cursor is behind, and the store may have a new id.
            start = max(done - rng.randrange(3), 0)
            if rng.random() < 0.3:
                batches = [replace(batch, store_id=f"{number}-{done}") for batch in batches]
            async with db.connected(f"edge{number}") as output:
                write = asyncio.ensure_future(output.write(batches[start : done + 3]))
                await asyncio.wait([write], timeout=rng.choice([None, rng.random() / 30]))
                if write.cancel():
                    await asyncio.wait([write])
                else:
                    assert write.result() == []
                    done += 3

    async def run():
        await asyncio.gather(*map(gateway, range(4)))

    asyncio.run(run())
    expected = [number * 100 + n for number in range(4) for n in range(12)]
    assert sorted(db.values("text IS NULL")) == expected
    texts = db.column("SELECT text::int FROM umhpy.samples WHERE value IS NULL ORDER BY 1")
    assert texts == db.column("SELECT id::int FROM umhpy.records ORDER BY 1") == expected


def test_no_value_gets_another_tags_name_when_the_tables_are_replaced(db):
    log, other = Log(), Log("oven")
    first = log.batch(1)
    second = replace(log.batch(2), schema=first.schema)

    async def run():
        async with db.connected() as output:
            await output.write([first])
            db.execute("DROP SCHEMA umhpy CASCADE")
            await asyncio.to_thread(db.write, other.batch(9), gateway="edge2")
            with pytest.raises(LinkError, match="replaced"):
                await output.write([second])

    asyncio.run(run())
    db.write(second)
    assert (db.values("bridge = 'press'"), db.values("bridge = 'oven'")) == ([2], [9])


def test_the_queries_in_the_docs_give_the_right_answers_from_indexes(db):
    page = (Path(__file__).parents[3] / "docs/guides/database.md").read_text()
    queries = page.partition("## Queries")[2].partition("\n## ")[0]
    trend, shift, part = (q.rstrip(";\n") for q in re.findall(r"```sql\n(.*?)```", queries, re.S))
    log, minute, hour = Log(), (now_ms() - 600_000) // 60_000 * 60_000, 3_600_000
    six = 1_733_893_200_000  # 2024-12-11 06:00 in Berlin
    temperatures = {minute - 30 * DAY: 99, minute: 20, minute + 1: 22, minute + 60_000: 30}
    # A value is stored when it changes, so the count at 06:00 is that of the evening before.
    counts = {six - 9 * hour: 90, six - 8 * hour: 100, six + hour: 150, six + 7 * hour: 420}
    db.write(
        log.batch(
            *(log.sample(value, name="temperature", at=at) for at, value in temperatures.items()),
            log.sample(77, "uncertain", name="temperature", at=minute + 2),
            *(log.sample(value, name="parts", at=at) for at, value in counts.items()),
            log.sample(None, "bad", name="parts", at=six + 7 * hour + 1),
            log.sample(500, name="parts", at=six + 9 * hour),
            *(log.record(f"r{n}", serial=n, weight=n / 10) for n in range(4000, 5000)),
            *(log.sample(n, name=f"other{n % 200}", at=minute + n) for n in range(20_000)),
        )
    )
    assert [row[1:] for row in db.query(trend)] == [(21, 20, 22), (30, 30, 30)]
    assert db.query(shift) == [(320,)]
    assert [row[1:] for row in db.query(part)] == [("r4711", 471.1)]

    db.execute("ANALYZE")
    plan = db.execute(f"EXPLAIN ANALYZE {trend}")
    assert "Seq Scan on number_rows" not in plan
    assert 'Index Cond: ((series = s.id) AND ("time" >' in plan
    assert "Subplans Removed: " in plan
    assert "fields_idx" in db.execute(f"SET enable_seqscan = off; EXPLAIN {part}")


def test_a_slow_write_shows_progress_in_each_step_and_outlasts_the_maintenance(db, monkeypatch):
    monkeypatch.setattr("umhpy.plugins.postgres.pace._SECONDS_A_STATEMENT", 0)
    monkeypatch.setattr("umhpy.plugins.postgres.partitions._MAINTENANCE_TIMEOUT", 2)
    log, now = Log(), now_ms()
    numbers = [log.sample(n, name=f"n{n}") for n in range(1000)]
    texts = [log.sample(str(n)) for n in range(1000)]
    wild_times = [log.sample(0, at=now - n * DAY) for n in range(1, 6)]

    async def run():
        async with db.connected() as output:
            # Names, COPY, other rows and partitions each take five statements or more.
            for samples, least in [(numbers, 15), (texts, 5), (wild_times, 5)]:
                before = output.progress
                assert await output.write([log.batch(*samples)]) == []
                assert output.progress - before >= least
            async with output._database.transaction():
                maintenance = asyncio.create_task(output._partitions.maintain())
                await asyncio.sleep(2.1)
            await maintenance

    asyncio.run(run())
    assert db.values("tag <> 'n'") == list(range(1000))
    assert db.column("SELECT count(*) FROM umhpy.samples") == [2005]


def test_statements_grow_on_a_fast_link_and_shrink_on_a_slow_one(monkeypatch):
    pace, clock = Pace(), SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr("umhpy.plugins.postgres.pace.time", clock)
    now = 0.0
    for rows_a_second, round_trips in [(100_000, 0.001), (400, 0.2), (10_000, 1.2)]:
        for _ in range(20):
            with pace.statement(pace.rows):
                now += round_trips + pace.rows / rows_a_second
        assert pace.rows == pytest.approx(rows_a_second * (2 - round_trips), rel=0.05)
