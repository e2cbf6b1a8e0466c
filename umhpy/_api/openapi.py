"""Generating the OpenAPI description from the handlers' signatures and docstrings."""

import inspect
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from types import UnionType
from typing import Any, Union, get_args, get_origin

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

from umhpy._api.http import Error
from umhpy._api.route import Route

_INTRODUCTION = (
    "The HTTP API of one gateway. On loopback, reading needs no token, except for the config. "
    "Times are milliseconds since 1970. A response may gain keys in later releases."
)
_ERRORS = (
    "400 bad input; 401 no valid token; 403 not allowed for this token, Host or Origin; "
    "404 not found; 409 conflict with the current state; 413 too large; 429 too many at once; "
    "503 disk failure."
)


def describe(routes: Iterable[Route]) -> dict[str, Any]:
    schemas, paths = _Schemas(), dict[str, dict[str, Any]]()
    for route in routes:
        if route.access != "console":
            paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    error = {"description": _ERRORS, "content": _json(schemas.add(Error, "serialization"))}
    return {
        "openapi": "3.1.0",
        "info": {"title": "umhpy", "description": _INTRODUCTION, "version": version("umhpy")},
        "servers": [{"url": "../.."}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "responses": {"Error": error},
            "schemas": schemas.generate(),
        },
    }


class _Schemas:
    """Collects types, because pydantic must see all of them at once to share their definitions."""

    def __init__(self) -> None:
        self._schemas: list[dict[str, Any]] = []
        self._inputs: list[tuple[int, JsonSchemaMode, TypeAdapter[Any]]] = []

    def add(self, annotation: Any, mode: JsonSchemaMode) -> dict[str, Any]:
        """Returns an empty schema, which `generate` fills in."""
        self._inputs.append((len(self._schemas), mode, TypeAdapter(annotation)))
        self._schemas.append({})
        return self._schemas[-1]

    def generate(self) -> dict[str, Any]:
        """Fills in the schemas, and returns the named definitions that they refer to."""
        generated, definitions = TypeAdapter.json_schemas(
            self._inputs, ref_template="#/components/schemas/{model}", schema_generator=_Generator
        )
        for (index, _), schema in generated.items():
            self._schemas[index].update(schema)
        return dict(definitions["$defs"])


class _Generator(GenerateJsonSchema):
    def field_is_required(self, field: Any, total: bool) -> bool:
        # A response has every field of a dataclass or a model, also those with a default.
        is_always_sent = self.mode == "serialization" and field["type"] != "typed-dict-field"
        return is_always_sent or super().field_is_required(field, total)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _operation(route: Route, schemas: _Schemas) -> dict[str, Any]:
    summary, _, description = (inspect.getdoc(route.handler) or "").partition("\n\n")
    operation: dict[str, Any] = {
        "summary": summary,
        "description": description,
        "parameters": list(_parameters(route, schemas)),
        "responses": _responses(route, schemas),
    }
    if route.access == "probe":
        operation["security"] = []
    # OpenAPI advises against describing the body of a DELETE.
    if route.body_model and route.method != "DELETE":
        content = _json(schemas.add(route.body_model, "validation"))
        operation["requestBody"] = {"required": True, "content": content}
    return operation


def _parameters(route: Route, schemas: _Schemas) -> Iterator[dict[str, Any]]:
    for place, names in (("path", route.path_names), ("query", route.query_names)):
        for name in names:
            # None only stands for a parameter that is absent. No client can send it.
            (annotation,) = _alternatives(route.arguments[name].annotation)
            schema = schemas.add(annotation, "validation")
            yield {"name": name, "in": place, "required": place == "path", "schema": schema}


def _responses(route: Route, schemas: _Schemas) -> dict[str, Any]:
    content = {}
    for response in _alternatives(inspect.signature(route.handler).return_annotation):
        media_type, _, _ = response.content_type.partition(";")
        (model,) = get_args(response) or (str,)
        content[media_type] = {"schema": schemas.add(model, "serialization")}
    responses: dict[str, Any] = {"200": {"description": "Success.", "content": content}}
    if route.access != "probe":
        responses["default"] = {"$ref": "#/components/responses/Error"}
    for status, model in route.responses.items():
        content = _json(schemas.add(model, "serialization"))
        responses[status] = {"description": "Failure.", "content": content}
    return responses


def _alternatives(annotation: Any) -> list[Any]:
    """Returns the members of a union other than None, or else the type itself."""
    if get_origin(annotation) in (Union, UnionType):
        return [member for member in get_args(annotation) if member is not type(None)]
    return [annotation]


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}
