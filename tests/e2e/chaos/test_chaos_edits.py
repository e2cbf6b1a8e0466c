from harness import until


def test_a_removed_bridge_reads_no_more_while_it_ends_its_lease(gateway, plc, broker):
    served, seen = plc.counter(), broker.subscribe()
    plc.holding[1] = 0
    lease = {"mode": "hold", "lease": "60s", "safe": 0}
    tags = {"n": "holding:0", "run": {"address": "holding:1", "write": lease}}
    read = {"interval": "10ms", "publish": "always"}
    outputs = {"plant": {"type": "mqtt", "url": broker.url}}
    gateway.start(outputs=outputs, bridges={"press": plc.bridge(tags, read=read, timeout="30s")})
    assert gateway.green().put("run", 1)["result"] == "confirmed"
    # The safe value never shows, so the write worker tries for as long as it may.
    plc.store = lambda table, values: None
    gateway.write(bridges={})
    until(lambda: "bridges/press" not in gateway.workers())
    until(lambda: seen.payloads("_quality/n")[-1:] == [None])
    # The poll that was under way is dropped.
    assert len(served) - max(filter(None, seen.values("_raw/n"))) <= 1
