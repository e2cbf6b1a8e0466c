from harness import until


def test_editing_a_bridge_in_a_child_drops_no_value_that_it_has_read(gateway, plc, broker):
    served, seen = plc.counter(), broker.subscribe()
    plc.holding[1] = 7
    read = {"interval": "10ms", "publish": "always"}
    bridge = plc.bridge({"n": "holding:0"}, read=read, timeout="30s") | {"process": "far"}
    outputs = {"plant": {"type": "mqtt", "url": broker.url}}
    gateway.start(outputs=outputs, bridges={"press": bridge}).green()
    # So many take a while to reach the child, which meanwhile reads on under the old config.
    more = {f"t{n}": {"address": "holding:1", "interval": "1h"} for n in range(3000)}
    bridge["tags"] |= more
    gateway.write()
    until(lambda: seen.values("_raw/t0"), within=40)
    last = len(served) + 5
    until(lambda: last in seen.values("_raw/n"), within=40)
    # The one request that is on the wire may be cancelled.
    assert len(set(range(1, last)) - set(seen.values("_raw/n"))) <= 1
