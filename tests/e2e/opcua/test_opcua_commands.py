import json
import subprocess
import sys

import pytest
from opcua_peers import PLANT, STILL_PLANT, STILL_VALUES, at, below, make_pair

from harness import umhpy
from harness.promises import promised_json


def test_browse_prints_a_tree_and_writes_a_tag_list_that_read_can_use(either, gateway):
    tag_list = gateway.folder / "tags.csv"
    done = umhpy("browse", either.start().url, "--security", "none", "--write", tag_list)
    assert done.returncode == 0, done.stderr
    assert "└─ Temperature  Float  23.4 °C  nsu=urn:test:plant;s=Plant.Temperature" in done.stdout
    assert "├─ Low  0.5" in done.stdout
    assert 'ServerState  "Suspended"' in done.stdout
    gateway.write(bridges={"plc": either.bridge({}) | {"tags_file": "tags.csv"}})
    done = umhpy("read", gateway.path, "plc", "--json")
    assert done.returncode == 0, done.stdout
    values = {tag["name"]: tag["value"] for tag in json.loads(done.stdout)["tags"]}
    assert values.items() >= below("Plant", PLANT).items()
    assert either.do("sessions") == 0


def test_browse_says_where_it_stopped_and_what_it_did_not_find(open62541):
    browse = ("browse", open62541.start(load=1200).url, "--security", "none")
    assert "Stopped at 5 tags" in umhpy(*browse, "--max-tags", 5).stdout
    assert "Stopped 2 levels down" in umhpy(*browse, "--max-depth", 2).stdout
    done = umhpy(*browse, "--node", "/Objects/Plant", "--json")
    nodes = promised_json("browse, OPC UA", done.stdout, ["members"])["nodes"]
    [node] = [each for each in nodes if each["path"] == ["Levels"]]
    assert node["members"] == {"0": 3, "1": -4, "2": 5}
    done = umhpy(*browse, "--node", "ns=2;s=Nothing")
    assert (done.returncode, "BadNodeIdUnknown" in done.stderr) == (2, True)


def test_browse_gets_to_a_secure_server_with_the_flag_that_it_names(open62541, tmp_path):
    pair = make_pair(tmp_path, "server")
    browse = ("browse", open62541.start(**pair._asdict()).url, "--data-dir", tmp_path / "data")
    done = umhpy(*browse)
    assert done.returncode == 1
    assert "--server-fingerprint" in done.stderr
    assert pair.fingerprint in done.stderr
    open62541.restart(trust=tmp_path / "data" / "opcua" / "client.der")
    assert "Temperature" in umhpy(*browse, "--server-fingerprint", pair.fingerprint).stdout


def test_read_gives_the_good_tags_and_fails_for_a_bad_one(open62541, gateway):
    gateway.write(bridges={"plc": open62541.start().bridge(STILL_PLANT | {"no": at("No")})})
    done = umhpy("read", gateway.path, "plc", "--json")
    tags = {tag["name"]: tag for tag in json.loads(done.stdout)["tags"]}
    assert done.returncode == 1
    assert tags.pop("no")["quality"].startswith("bad: BadNodeIdUnknown")
    assert {name: tag["value"] for name, tag in tags.items()} == STILL_VALUES


@pytest.mark.parametrize(
    ("connection", "tag", "message"),
    [
        ({"url": "tcp://127.0.0.1"}, {}, "must be opc.tcp://HOST:PORT"),
        ({"url": "opc.tcp://me:s3cret@127.0.0.1"}, {}, "use the keys username and password"),
        ({"password": "s3cret"}, {}, "password needs username"),
        ({"server_fingerprint": "ab" * 32}, {}, "would prove nothing"),
        ({}, {"address": "Oven.Zone1"}, "must be a node id such as"),
        ({}, {"max_depth": 2}, "needs browse: true"),
    ],
)
def test_check_names_a_mistake_and_shows_no_secret(open62541, gateway, connection, tag, message):
    gateway.write(bridges={"plc": open62541.bridge({"a": at("A") | tag}, **connection)})
    done = umhpy("check", gateway.path)
    assert done.returncode == 2
    assert message in done.stdout + done.stderr
    assert "s3cret" not in done.stdout + done.stderr


def test_asyncua_is_not_imported_until_a_bridge_connects(open62541, gateway):
    gateway.write(bridges={"plc": open62541.bridge(STILL_PLANT)})
    command = [sys.executable, "-X", "importtime", "-m", "umhpy", "check", gateway.path]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "umhpy.plugins.opcua.driver" in imports
    assert "asyncua" not in imports
    assert "cryptography" not in imports


def test_a_session_without_security_or_a_user_imports_no_cryptography(open62541, gateway):
    open62541.start()
    gateway.env["PYTHONVERBOSE"] = "1"
    gateway.start(bridges={"plc": open62541.bridge(STILL_PLANT)}).green()
    assert "import 'umhpy.plugins.opcua.client'" in gateway.log()
    assert "import 'asyncua" not in gateway.log()
    assert "import 'cryptography" not in gateway.log()
