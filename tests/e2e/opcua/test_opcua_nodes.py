from opcua_peers import PLANT, READ, STILL_PLANT, STILL_VALUES, at, below

from harness import holds_for, until


def test_each_form_of_address_finds_the_node(either, gateway):
    tags = {
        "index": {"address": "ns=2;s=Plant.Serial"},
        "uri": at("Plant.Serial"),
        "path": {"address": "/Objects/Plant/Serial"},
        "qualified": {"address": "/0:Objects/2:Plant/2:Serial"},
    }
    gateway.start(bridges={"plc": either.start().bridge(tags)}).green()
    assert gateway.values() == dict.fromkeys(tags, "0042")


def test_an_unknown_node_is_named_while_the_rest_flow_and_joins_when_it_appears(either, gateway):
    tags = {
        "late": at("Plant.Late"),
        "late_path": {"address": "/Objects/Plant/Late"},
        "counter": at("Plant.Counter"),
    }
    gateway.start(bridges={"plc": either.start().bridge(tags)})
    gateway.wait_for(READ, "degraded", "first late: BadNodeIdUnknown")
    assert "/Objects/Plant has no node named Late" in gateway.tags()["late_path"]["quality"]
    count = gateway.values()["counter"]
    until(lambda: gateway.values()["counter"] > count)
    either.do("add", "Plant.Late")
    gateway.green(within=15)
    assert gateway.values()["late"] == gateway.values()["late_path"] == 1.5


def test_a_wrong_address_says_what_to_do(open62541, gateway):
    tags = {
        "folder": at("Plant"),
        "namespace": {"address": "nsu=urn:none;i=1"},
        "root": {"address": "/Plant/Serial"},
        "empty": at("Load", browse=True),
        "many": at("Plant", browse=True, max_tags=3),
        "filtered": at("Plant", browse=True, include="Nothing*"),
    }
    gateway.start(bridges={"plc": open62541.start().bridge(tags)})
    gateway.wait_for(READ, "degraded", "6 of 6 tags bad")
    qualities = {name: tag["quality"] for name, tag in gateway.tags().items()}
    assert "`browse: true`" in qualities["folder"]
    assert "no namespace urn:none; it has urn:test:server, urn:test:plant" in qualities["namespace"]
    assert "a path begins with /Objects" in qualities["root"]
    assert "no variable below it" in qualities["empty"]
    assert "more than max_tags (3)" in qualities["many"]
    assert "include and exclude leave nothing" in qualities["filtered"]


def test_a_node_that_is_deleted_and_made_again_resumes_before_any_rescan(asyncua, gateway):
    asyncua.start().do("add", "Plant.Flow")
    bridge = asyncua.bridge({"flow": at("Plant.Flow")}, read={"rescan": "1h"})
    gateway.start(bridges={"plc": bridge}).green()
    asyncua.do("remove", "Plant.Flow")
    gateway.wait_for(READ, "degraded", "BadNodeIdUnknown")
    gateway.wait_for(READ, "degraded", "1 failed")
    asyncua.do("add", "Plant.Flow", 2.5)
    gateway.wait_for_values({"flow": 2.5})


def test_an_item_that_dies_in_a_living_subscription_is_found_and_made_anew(
    asyncua, gateway, watched
):
    bridge = asyncua.start().bridge({"counter": at("Plant.Counter"), "s": at("Plant.Serial")})
    gateway.start(bridges={"plc": bridge}).green()
    asyncua.do("silence_items")
    count = gateway.values()["counter"]
    until(lambda: gateway.values().get("counter", 0) > count + 40)
    until(lambda: len(watched.values("_quality/counter")) == 3)
    assert "stopped reporting its changes" in watched.values("_quality/counter")[1]
    assert watched.values("_quality/s") == ["good"]


def test_a_new_variable_appears_by_itself_and_a_rescan_disturbs_no_other(either, gateway, watched):
    bridge = either.start().bridge(STILL_PLANT, read={"rescan": "1s"})
    gateway.start(bridges={"plc": bridge}).green()
    either.do("add", "Plant.New")
    gateway.wait_for_values(STILL_VALUES | {"plant.New": 1.5})
    gateway.green()
    holds_for(2.5, lambda: gateway.health() == "healthy")
    assert watched.values("_raw/plant/Serial") == ["0042"]
    assert watched.values("_quality/plant/Limits/Low") == ["good"]


def test_an_arrays_tags_follow_its_length_and_outlast_a_bad_value(asyncua, gateway):
    bridge = asyncua.start().bridge({"l": at("Plant.Levels")}, read={"rescan": "1s"})
    gateway.start(bridges={"plc": bridge}).green()
    asyncua.do("set", "Plant.Levels", [7, 8], "Int16")
    until(lambda: set(gateway.tags()) == {"l.0", "l.1"})
    gateway.wait_for_values({"l.0": 7, "l.1": 8})
    asyncua.do("set", "Plant.Levels", None, None, "BadSensorFailure")
    gateway.wait_for(READ, "degraded", "BadSensorFailure")
    holds_for(2.5, lambda: set(gateway.tags()) == {"l.0", "l.1"})


def test_browsing_is_bounded_by_patterns_and_depth_and_ends_in_a_cycle(asyncua, gateway):
    asyncua.start()
    for folder in ("A", "A.B", "A.B.C", "A.Spare"):
        asyncua.do("folder", folder)
        asyncua.do("add", f"{folder}.Speed")
    asyncua.do("add", "A.B.Torque")
    asyncua.do("link", "A.B.C", "A")
    tags = {
        "all": at("A", browse=True),
        "near": at("A", browse=True, max_depth=1),
        "some": at("A", browse=True, include=["*.Speed"], exclude=["Spare"]),
        "objects": {"address": "/Objects", "browse": True, "include": ["Server", "A.Spare"]},
    }
    gateway.start(bridges={"plc": asyncua.bridge(tags)}).green()
    assert set(gateway.values()) == {
        *("all.Speed", "all.B.Speed", "all.B.Torque", "all.B.C.Speed", "all.Spare.Speed"),
        *("near.Speed", "some.B.Speed", "some.B.C.Speed", "objects.A.Spare.Speed"),
    }


def test_two_nodes_of_one_name_give_neithers_value(asyncua, gateway):
    asyncua.start().do("add", "Plant.Other", "other", None, "Serial")
    tags = STILL_PLANT | {"path": {"address": "/Objects/Plant/Serial"}}
    gateway.start(bridges={"plc": asyncua.bridge(tags)})
    gateway.wait_for(READ, "degraded", "2 of 11 tags bad")
    assert "two nodes" in gateway.tags()["plant.Serial"]["quality"]
    assert "several nodes named Serial" in gateway.tags()["path"]["quality"]


def test_calls_keep_to_the_servers_limits_whether_it_states_them_or_not(either, gateway):
    either.start(max_operations=3, max_references=2)
    tags = STILL_PLANT | {"polled": STILL_PLANT["plant"] | {"mode": "poll"}}
    gateway.start(bridges={"plc": either.bridge(tags, read={"interval": "1s"})}).green()
    assert gateway.values() == STILL_VALUES | below("polled", PLANT)


def test_what_does_not_fit_among_the_monitored_items_is_polled(open62541, gateway):
    open62541.start(load=450, max_items=250, max_operations=100, max_references=30)
    bridge = open62541.bridge({"l": at("Load", browse=True)}, read={"interval": "500ms"})
    gateway.start(bridges={"plc": bridge})
    gateway.wait_for(READ, "healthy", "450 tags (250 monitored, 200 polled as the server is full)")
    before = gateway.values()
    assert all(name.endswith(f".n{value // 100_000}") for name, value in before.items())
    until(lambda: all(value > before[name] for name, value in gateway.values().items()))


def test_a_server_without_a_usable_subscription_is_polled(asyncua, open62541, gateway):
    tags = {"counter": at("Plant.Counter")}
    bridges = {
        "plc": asyncua.start(full=1).bridge(tags),
        "slow": open62541.start(min_publishing_ms=20_000).bridge(tags),
    }
    gateway.start(bridges=bridges).green()
    gateway.wait_for(READ, "healthy", "1 polled as the server refuses a subscription")
    gateway.wait_for("bridges/slow/read", "healthy", "keep-alives are 20 s apart")
    counts = {name: gateway.values(name)["counter"] for name in bridges}
    until(lambda: all(gateway.values(name)["counter"] > counts[name] for name in bridges))
