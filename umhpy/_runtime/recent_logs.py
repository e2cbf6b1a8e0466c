"""The newest log lines, each with the path of the worker that it is about."""

import logging
from collections import deque
from typing import Any

from umhpy._runtime.events import current_worker
from umhpy._util.text import sanitize

_KEPT = 1000
_SHOWN = 100


class RecentLogs(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._lines: deque[tuple[str, int, str, str]] = deque(maxlen=_KEPT)

    def emit(self, record: logging.LogRecord) -> None:
        path = getattr(record, "worker", None) or current_worker.get() or ""
        try:
            message = sanitize(record.getMessage())
        except Exception:
            self.handleError(record)
        else:
            time_ms = int(record.created * 1000)
            self._lines.append((f"{path}/", time_ms, record.levelname.lower(), message))

    def lines(self, path: str | None) -> list[dict[str, Any]]:
        """The lines of a worker and its descendants, or all lines. The newest comes first."""
        prefix = f"{path}/" if path else ""
        found = [line for line in self._lines.copy() if line[0].startswith(prefix)]
        return [
            {"time_ms": time_ms, "level": level, "message": message}
            for _, time_ms, level, message in reversed(found[-_SHOWN:])
        ]
