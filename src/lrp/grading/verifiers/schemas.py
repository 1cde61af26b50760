"""JSON Schema validation that never fetches anything."""

import json
from functools import lru_cache
from typing import Any


def validator_for(schema: Any) -> Any:
    """Return a validator for `schema`.

    Raises:
        ValueError: If it is not a schema, or refers to anything outside itself.
    """
    if not isinstance(schema, dict | bool):
        raise ValueError("must be a JSON Schema object")
    return _validator(json.dumps(schema))


@lru_cache(maxsize=256)  # many rows share a schema, and checking one takes milliseconds
def _validator(text: str) -> Any:
    from jsonschema import Draft202012Validator, SchemaError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import specification_with

    schema = json.loads(text)
    if isinstance(schema, dict) and not isinstance(schema.get("$schema", ""), str):
        raise ValueError("$schema must be a text")
    draft = validators.validator_for(schema, default=Draft202012Validator)
    try:
        draft.check_schema(schema)
    except SchemaError as error:
        place = "/".join(str(step)[:40] for step in error.absolute_path)
        raise ValueError(f"not a valid JSON Schema, at /{place}") from None
    # Given no registry, jsonschema would download a remote reference.
    nothing: Registry[Any] = Registry()
    root = specification_with(draft.META_SCHEMA["$schema"]).create_resource(schema)
    try:
        _resolve_all(root, nothing.resolver_with_root(root))
    except (Unresolvable, ValueError):
        raise ValueError(
            "a $ref points outside the schema or at nothing; put what it names under $defs"
        ) from None
    return draft(schema, registry=nothing)


def _resolve_all(resource: Any, resolver: Any) -> None:
    if isinstance(resource.contents, dict):
        for keyword in ("$ref", "$dynamicRef"):
            if isinstance(reference := resource.contents.get(keyword), str):
                resolver.lookup(reference)
    for inner in resource.subresources():
        _resolve_all(inner, resolver.in_subresource(inner))
