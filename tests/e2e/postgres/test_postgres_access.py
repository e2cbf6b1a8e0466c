"""Keys, rights, logins, TLS and migrations."""

import shutil
import subprocess
import sys

import pytest
from postgres_rig import ONE_SERVER, Log

from harness import until
from harness.configs import loaded, problems
from umhpy.plugin import LinkError
from umhpy.plugins.postgres import setup

pytestmark = ONE_SERVER
PASSWORD, KEY_PASSWORD = "correct: horse@/", "battery staple"


def config(keys):
    return f"name: edge1\noutputs:\n  history: {{type: postgres, {keys}}}\n"


@pytest.mark.parametrize(
    ("keys", "saying"),
    [
        ("url: 'postgresql://u:hunter2@127.0.0.1/plant'", "use the key password"),
        ("url: 'postgresql://u:hun/ter#?hunter2@127.0.0.1/plant'", "use the key password"),
        ("url: 'postgresql://u@127.0.0.1/plant?password=hunter2'", "must end with the database"),
        ("url: 'postgresql://u@127.0.0.1/plant?sslmode=require'", "tls: true"),
        ("url: 'host=127.0.0.1 password=hunter2'", "must be postgresql://"),
        ("url: 'postgresql://u@127.0.0.1:99999/plant'", "must be postgresql://"),
        ("url: 'postgresql://u@127.0.0.1,127.0.0.2/plant'", "one host"),
        ("url: 'postgresql://127.0.0.1/plant'", "must name the user"),
        ("url: 'postgresql://u@127.0.0.1'", "must name the database"),
        ("url: 'postgresql://u@127.0.0.1/a%00'", "printable"),
        ("url: 'postgresql://u@127.0.0.1/plant', schema: 'a\"b'", "schema: must be up to 63"),
        ("url: 'postgresql://u@127.0.0.1/plant', keep: 3m", "three months as 90d"),
        ("url: 'postgresql://u@127.0.0.1/plant', tls: require", "must be true, false"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_no_secret(tmp_path, keys, saying):
    (line,) = problems(tmp_path / "c.yaml", config(keys))
    assert line.startswith("c.yaml:3:")
    assert saying in line
    assert "hunter2" not in line


def test_a_url_may_have_escapes_and_an_ipv6_address(tmp_path):
    text = config("url: 'postgres://me%40site@[::1]/my%20plant'")
    settings = loaded(tmp_path / "c.yaml", text).outputs["history"].settings
    assert settings.address == ("me@site", "::1", 5432, "my plant")
    assert settings.endpoint == "postgresql://[::1]:5432/my plant"


def test_a_config_that_names_postgres_misses_the_extra(tmp_path):
    (tmp_path / "c.yaml").write_text(config("url: 'postgresql://u@127.0.0.1/plant'"))
    code = "import sys; sys.modules['asyncpg'] = None; from umhpy._cli import main; main()"
    command = [sys.executable, "-c", code, "check", tmp_path / "c.yaml"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "pip install asyncpg" in done.stderr


def follow_the_advice(db, batch, **keys):
    """Runs the SQL that each failure names until the write works. Returns how each began."""
    advice = []
    while len(advice) < 5:
        try:
            db.write(batch, **keys)
            break
        except LinkError as error:
            if not (sql := str(error).partition(" run: ")[2]):
                raise
        db.server.execute(sql, "postgres" if "DATABASE" in sql else db.name)
        advice.append(" ".join(sql.split()[:3]))
    return advice


def test_the_sql_that_it_prints_is_all_that_an_administrator_must_run(db):
    log, user = Log(), f"edge-{db.name}"
    db.server.execute(f'CREATE USER "{user}"; DROP DATABASE {db.name}')
    assert follow_the_advice(db, log.batch(1)) == [f'CREATE DATABASE "{db.name}"']

    db.execute(f"REVOKE CONNECT ON DATABASE {db.name} FROM PUBLIC")
    url = db.server.url(db.name, user)
    # It needs a new partition in tables that it does not own, and that their owner can drop.
    batch = log.batch(log.sample(0, at=0), 2, log.record("r"))
    assert follow_the_advice(db, batch, url=url) == ["GRANT CONNECT ON", "GRANT USAGE ON"]
    assert db.values() == [0, 1, 2]
    assert db.column("SELECT DISTINCT tableowner FROM pg_tables WHERE schemaname = 'umhpy'") == [
        db.name
    ]
    assert follow_the_advice(db, batch, url=url, schema="own") == ['CREATE SCHEMA "own"']
    assert follow_the_advice(db, batch, url=url, schema="public") == ["GRANT USAGE, CREATE"]


def test_a_schema_with_someone_elses_tables_is_left_alone(db):
    db.execute("CREATE TABLE public.samples ()")
    with pytest.raises(LinkError, match='"samples" already exists; choose another `schema`'):
        db.write(schema="public")
    assert db.column("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == ["samples"]


def test_a_migration_runs_once_as_the_owner_and_says_who_can_go_on(db, monkeypatch):
    log, user = Log(), f"other_{db.name}"
    db.execute(f"CREATE USER {user}")
    db.write(log.batch(1))
    url = db.server.url(db.name, user)
    follow_the_advice(db, log.batch(2), url=url)
    with monkeypatch.context() as newer_release:
        newer_release.setattr(setup, "VERSION", 2)
        sql = "CREATE TABLE added (); INSERT INTO umhpy_migrations VALUES (2, 1)"
        newer_release.setattr(setup, "_read_migration", lambda _: sql)
        assert follow_the_advice(db, log.batch(3), url=url) == [f'GRANT "{db.name}" TO']
        db.write(log.batch(4))
    assert db.column("SELECT tableowner FROM pg_tables WHERE tablename = 'added'") == [db.name]
    db.write(log.batch(5))
    db.execute("INSERT INTO umhpy.umhpy_migrations VALUES (3, 3)")
    with pytest.raises(LinkError, match="a newer umhpy"):
        db.write(log.batch(6))
    assert db.values() == [1, 2, 3, 4, 5]


def certificate(folder, name, *options):
    files = "-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"
    key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"
    command = ["openssl", "req", "-x509", *key, *files, *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def test_each_login_delivers_and_each_mistake_is_named_without_a_secret(db, gateway, plc):
    server, folder, by_cert = db.server, gateway.folder, f"cert_{db.name}"
    signed = "-CA", "ca.pem", "-CAkey", "ca.key"
    certificate(folder, "ca", "-nodes")
    certificate(folder, "server", "-nodes", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    certificate(folder, by_cert, "-passout", f"pass:{KEY_PASSWORD}", *signed)
    for name in ("ca.pem", "server.pem", "server.key"):
        server.hand_over(shutil.copy(folder / name, server.data))
    rules = server.data / "pg_hba.conf"
    rules.write_text(
        f"hostssl all {db.name} all scram-sha-256\nhostssl all {by_cert} all cert\n"
        f"host all {db.name},{by_cert} all reject\n{rules.read_text()}"
    )
    db.execute(
        f"ALTER USER {db.name} PASSWORD '{PASSWORD}'; CREATE USER {by_cert} IN ROLE {db.name};"
        "ALTER SYSTEM SET ssl_cert_file = 'server.pem'; ALTER SYSTEM SET ssl_ca_file = 'ca.pem';"
        "ALTER SYSTEM SET ssl = on; SELECT pg_reload_conf()"
    )
    until(lambda: db.execute("SHOW ssl") == "on\n")

    tls, cert_url = {"ca": "ca.pem"}, server.url(db.name, by_cert)
    own = tls | {"cert": f"{by_cert}.pem", "key": f"{by_cert}.key", "key_password": KEY_PASSWORD}
    cases = {
        "scram": ({"tls": tls}, None),
        "cert": ({"tls": own, "url": cert_url}, None),
        "plain": ({}, "no encryption"),
        "wrong": ({"tls": tls, "password": "hunter2"}, "password authentication failed"),
        "none": ({"tls": tls, "password": None}, "password authentication failed"),
        "stranger": ({"tls": True}, "certificate is not trusted"),
        "name": ({"tls": tls, "url": db.url.replace("127.0.0.1", "localhost")}, "mismatch"),
        "locked": ({"tls": own | {"key_password": "hunter2"}}, "do not match"),
    }
    outputs = {}
    for name, (keys, _) in cases.items():
        keys = {"type": "postgres", "url": db.url, "password": PASSWORD, "schema": name} | keys
        outputs[name] = {key: value for key, value in keys.items() if value}
    plc.holding[0] = 7
    # What the environment says to other clients must not count.
    gateway.env = {"PGPASSWORD": PASSWORD, "PGSSLMODE": "require"}
    gateway.start(outputs=outputs, bridges={"press": plc.bridge({"n": "holding:0"})})
    for name, (_, saying) in cases.items():
        gateway.wait_for(f"outputs/{name}", "degraded" if saying else "healthy", saying or "")
    assert db.column(
        "SELECT value FROM scram.samples UNION ALL SELECT value FROM cert.samples"
    ) == [
        7,
        7,
    ]
    shown = gateway.log() + str(gateway.request("/api/v1/workers/outputs/wrong"))
    shown += str(gateway.workers())
    assert not any(secret in shown for secret in (PASSWORD, KEY_PASSWORD, "hunter2", "Traceback"))
