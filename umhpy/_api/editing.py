"""The routes that show and change the config."""

import logging
import os
from collections.abc import Callable
from typing import Any

from umhpy._api.http import HttpError, Quota, Response, as_json
from umhpy._api.routing import Call, Route
from umhpy._config.editing.editor import MAX_BYTES, CannotEdit, ConfigChange, Editor
from umhpy._config.editing.versions import Version
from umhpy._config.problems import MAX_LISTED, BadConfig
from umhpy._util.text import sanitize

log = logging.getLogger("umhpy")

_STATUS = {"unknown": 404, "conflict": 409, "too large": 413, "disk": 409}
_WAITING = Quota(8, "requests about the config")
# JSON may double a text's length.
_MAX_BODY = 2 * MAX_BYTES + 1000


async def _answer(call: Call, work: Callable[[Editor], dict[str, Any]]) -> Response:
    try:
        with _WAITING.taken():
            return as_json(await call.services.configs.edit(work))
    except CannotEdit as error:
        raise HttpError(_STATUS[error.kind], sanitize(str(error))) from None
    except BadConfig as error:
        return as_json({"error": error.summary, "problems": _problems(call, error)}, 422)


def _problems(call: Call, error: BadConfig) -> list[dict[str, Any]]:
    """With files named as in the other routes."""
    folder = call.services.configs.main_file.parent
    return [
        {"file": os.path.relpath(place.file, folder), "line": place.line, "cause": sanitize(cause)}
        for place, cause in error.problems[:MAX_LISTED]
    ]


def _listed(changes: list[ConfigChange]) -> list[dict[str, str]]:
    return [change._asdict() for change in changes]


async def _show(call: Call) -> Response:
    file = call.request.query.get("file", call.services.configs.main_file.name)

    def work(editor: Editor) -> dict[str, Any]:
        return {
            "file": file,
            "files": editor.files,
            "text": editor.text(file),
            "version": editor.version(file),
            "writable": editor.is_writable(file),
        }

    return await _answer(call, work)


async def _preview(call: Call) -> Response:
    file, text = call.texts("file", "text")

    def work(editor: Editor) -> dict[str, Any]:
        try:
            return {"problems": [], "changes": _listed(editor.preview(file, text))}
        except BadConfig as error:
            return {"problems": _problems(call, error), "changes": []}

    return await _answer(call, work)


async def _save(call: Call) -> Response:
    file, text, version = call.texts("file", "text", "version")

    def work(editor: Editor) -> dict[str, Any]:
        saved = editor.save(file, text, version)
        log.info("%s was saved over HTTP", file, extra={"worker": "config"})
        return {"version": saved.version, "changes": _listed(saved.changes)}

    return await _answer(call, work)


async def _versions(call: Call) -> Response:
    def work(editor: Editor) -> dict[str, Any]:
        return {"versions": [_about(version) for version in editor.versions.all()]}

    return await _answer(call, work)


async def _version(call: Call) -> Response:
    def work(editor: Editor) -> dict[str, Any]:
        for version in editor.versions.all():
            if str(version.id) == call.parts["id"]:
                return {**_about(version), "text": editor.text_of(version)}
        raise CannotEdit("unknown", "there is no such version")

    return await _answer(call, work)


def _about(version: Version) -> dict[str, Any]:
    return {"id": version.id, "file": version.file, "time_ms": version.time_ms}


async def _state(call: Call) -> Response:
    bridge, (state,) = call.parts["bridge"], call.texts("state")
    if state not in ("active", "stopped"):
        raise HttpError(400, "state must be active or stopped")

    def work(editor: Editor) -> dict[str, Any]:
        editor.set_state(bridge, state)
        log.info("%s was set to %s over HTTP", bridge, state, extra={"worker": f"bridges/{bridge}"})
        return {"state": state}

    return await _answer(call, work)


ROUTES = [
    Route("GET", "/api/v1/config", _show, "main", options=("file",)),
    Route("PUT", "/api/v1/config", _save, "main", max_body=_MAX_BODY),
    Route("POST", "/api/v1/config/preview", _preview, "main", max_body=_MAX_BODY),
    Route("GET", "/api/v1/config/versions", _versions, "main"),
    Route("GET", "/api/v1/config/versions/{id}", _version, "main"),
    Route("PUT", "/api/v1/bridges/{bridge}/state", _state, "main"),
]
