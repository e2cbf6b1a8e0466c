"""How the archives of format 2 were made, with release 0.2.0 installed.

format-2.zip is from a gateway that was stopped, and format-2-killed.zip from one that was killed.
Each has a backlog with values of every kind, records, results of writes and a removed tag. It also
has holds, a command, a total, an open window, alarm states, a version of the config, and
backup.zip, which `umhpy backup --backlog` made of the same folder.

From `tests`, run `python -m release.make_format_2 ARCHIVE`.
"""

from release.archive_steps import Sample, write_archive

from harness import umhpy, until

CONFIG = """\
name: edge1
location: acme
api: {listen: "${API}", token: fixture-token}
store: {keep: 3650d}
outputs:
  plant: {type: mqtt, url: "${BROKER}"}
models:
  press_v1:
    parts: {type: integer}
bridges:
  press:
    state: ${STATE:-active}
    protocol: modbus
    connection: {url: "${PLC:-tcp://127.0.0.1:PORT}"}
    read: {interval: 200ms}
    model: press_v1
    tags:
      count: holding:0
      tenths: {address: "holding:0", scale: 0.1, unit: °C, description: Oil}
      third: {address: "holding:0", scale: 1/3}
      wide: {address: "holding:1", type: uint64}
      text: {address: "holding:5", type: string, length: 2}
      flag: holding:0.0
      absent: holding:999
      setpoint: {address: "holding:7", scale: 0.5, write: hold}
      speed: {address: "holding:9", enum: {0: slow, 1: fast}, write: hold}
      go: {address: "holding:8", write: once}
      strokes: holding:10
    computed:
      parts: {counter: strokes, wrap: 65536}
      today: {increase: parts, window: 1d, running: true}
    alarms:
      worn: strokes > 0
      serviced: strokes > 0
    records:
      part: {trigger: strokes, fields: [wide, text]}
"""


def make(folder, is_killed):
    sample = Sample(folder, CONFIG, {9: 0, 10: 65534})
    gateway, backup = sample.gateway, folder / "backup.zip"
    for strokes, parts in ((65534, 0), (65535, 1), (3, 5)):
        sample.plc.holding[10] = strokes
        until(lambda parts=parts: gateway.values().get("parts") == parts)
    sample.write()
    for action, body in (("worn/acknowledge", {}), ("serviced/shelve", {"for": "1d"})):
        route = f"/api/v1/bridges/press/alarms/{action}"
        assert gateway.request(route, "POST", gateway.token, body)[0] == 200
    sample.rename_a_tag()
    sample.wait_for_polls(8)
    stored = sample.end(is_killed)
    assert umhpy("backup", gateway.path, backup, "--backlog", env=gateway.env).returncode == 0
    return stored | sample.expected("?config=true") | {"backup.zip": backup.read_bytes()}


if __name__ == "__main__":
    write_archive(make)
