"""Logs on standard error: for people, or a JSON object a line."""

import json
import logging
from datetime import datetime

from umhpy._util.text import mask, printable


class Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool = False) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created).astimezone()
        level, message = record.levelname.lower(), mask(record.getMessage())
        trace = mask(self.formatException(record.exc_info)) if record.exc_info else None
        # A child process sends its own as text.
        trace = trace or getattr(record, "trace", None)
        if self._as_json:
            fields = {"time": time.isoformat(timespec="milliseconds"), "level": level}
            return json.dumps(fields | {"message": message} | ({"trace": trace} if trace else {}))
        lines = [f"{time:%Y-%m-%d %H:%M:%S} {level:7} {message}"]
        lines += [f"    {line}" for line in trace.split("\n")] if trace else []
        return "\n".join(map(printable, lines))


def set_up(handler: logging.Handler, level: str = "info") -> None:
    # Libraries log every retry, and at debug level even passwords. Workers report what matters.
    logging.basicConfig(handlers=[handler], level=logging.CRITICAL)
    logging.getLogger("asyncio").setLevel(logging.ERROR)
    logging.getLogger("umhpy").setLevel(level.upper())


def to_stderr(*, as_json: bool = False) -> logging.Handler:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(as_json=as_json))
    return handler
