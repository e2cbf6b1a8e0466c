"""How the archives of format 1 were made, with release 0.1.0 installed.

Each has a backlog with every kind of entry, holds, a command and a version of the config.
format-1.zip is from a gateway that was stopped, and format-1-killed.zip from one that was killed.
A later format gets an archive of its own.

From `tests`, run `python -m release.make_format_1 ARCHIVE`.
"""

from release.archive_steps import Sample, write_archive

CONFIG = """\
name: edge1
location: acme
api: {listen: "${API}", token: fixture-token}
store: {keep: 3650d}
outputs:
  plant: {type: mqtt, url: "${BROKER}"}
bridges:
  press:
    protocol: modbus
    connection: {url: "tcp://127.0.0.1:PORT"}
    read: {interval: 200ms}
    tags:
      count: holding:0
      tenths: {address: "holding:0", scale: 0.1, unit: °C}
      third: {address: "holding:0", scale: 1/3}
      wide: {address: "holding:1", type: uint64}
      text: {address: "holding:5", type: string, length: 2}
      flag: holding:0.0
      absent: holding:999
      setpoint: {address: "holding:7", scale: 0.5, write: hold}
      speed: {address: "holding:9", enum: {0: slow, 1: fast}, write: hold}
      go: {address: "holding:8", write: once}
"""


def make(folder, is_killed):
    sample = Sample(folder, CONFIG, {9: 0})
    sample.write()
    sample.rename_a_tag()
    if is_killed:
        sample.wait_for_polls(2)
    return sample.end(is_killed) | sample.expected()


if __name__ == "__main__":
    write_archive(make)
