"""The image's entry point: `umhpy` with the given arguments, after a first config is written."""

import os
import sys
from pathlib import Path

CONFIG = Path("/data/umhpy.yaml")
STARTER = Path(__file__).with_name("starter.yaml").read_text("utf-8")
WELCOME = f"""\
{CONFIG} is the starter config: no devices, no broker. Edit it, and the gateway follows.
The console is on port 8080: with `-p 8080:8080`, open http://localhost:8080/
It asks for the token, which this shows: docker exec CONTAINER cat /data/data/token"""


def is_new() -> bool:
    """A gateway whose config has gone runs on its last good copy, which must not be replaced."""
    return not any(CONFIG.parent.glob("*umhpy.yaml*")) and not (CONFIG.parent / "data").exists()


def names_a_config(words: list[str]) -> bool:
    values = {n + 1 for n, word in enumerate(words) if word in ("--log-format", "--log-level")}
    paths = [word for n, word in enumerate(words) if n not in values and word[:1] != "-"]
    return any(Path(path).absolute() != CONFIG for path in paths)


def prepare() -> None:
    if is_new():
        # The file is written atomically, so a full disk leaves no partial config.
        draft = CONFIG.with_name(".starter")
        draft.write_text(STARTER, "utf-8")
        draft.rename(CONFIG)
    if CONFIG.is_file() and CONFIG.read_bytes() == STARTER.encode():
        print(WELCOME, flush=True)


if sys.argv[1:2] == ["run"] and not names_a_config(sys.argv[2:]):
    try:
        prepare()
    except OSError as error:
        sys.exit(
            f"cannot use {CONFIG}: {os.strerror(error.errno or 0).lower()}; "
            f"/data must be a volume that user {os.getuid()} can write to"
        )
os.execvp("umhpy", ["umhpy", *sys.argv[1:]])
