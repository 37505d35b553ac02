"""The JSON Schema of scenario files.

msgspec writes it from the Structs that validate them. Added here is what a Struct cannot say: the other spelling of
each key, that an item may stand for a list, and the dotted keys of a sweep.
"""

from __future__ import annotations

from collections.abc import Iterable

import msgspec

from podfit.scenarios.files.expectations import EXPECTATIONS_SCHEMA
from podfit.scenarios.files.keys import file_key, python_name
from podfit.scenarios.files.scenario import OWN_KEYS, VERSION, QuestionKeys, Questions, ScenarioKeys
from podfit.scenarios.files.sweeps import PARTS, SweepRange
from podfit.scenarios.files.values import Schema
from podfit.scenarios.files.what_ifs import READING_WHAT_IFS, WHAT_IFS, WhatIfKeys

_REFERENCE = "#/definitions/{name}"


def scenario_schema(questions: Questions) -> Schema:
    """One draft-07 schema for the files of all these questions."""
    every = {name: keys() for name, keys in questions.items()}
    structs = [ScenarioKeys, WhatIfKeys, SweepRange, *(keys.struct for keys in every.values())]
    _, definitions = msgspec.json.schema_components(structs, ref_template=_REFERENCE)

    what_ifs = definitions[WhatIfKeys.__name__]
    reading = next(definitions[name] for name, keys in every.items() if keys.reading)["properties"]
    what_ifs["properties"] |= {key: reading[key] for key in READING_WHAT_IFS}
    root = definitions.pop(ScenarioKeys.__name__)
    root["properties"]["question"] = {"enum": list(questions)}
    root["properties"]["what-if"] = _reference(WhatIfKeys.__name__)
    root["properties"]["expect"] = _reference("expectations")
    root["properties"]["sweep"]["type"] = "object"
    del root["additionalProperties"]  # Each question's own schema refuses them.

    _add_spellings(root, "#")
    for name, definition in definitions.items():
        _add_spellings(definition, _REFERENCE.format(name=name))
    for name, keys in every.items():
        _complete_question(definitions[name], keys)
    definitions["expectations"] = EXPECTATIONS_SCHEMA
    definitions["values"] = {"anyOf": [{"type": "array", "minItems": 1}, _reference(SweepRange.__name__)]}
    definitions["parts"] = {
        "anyOf": [_reference("values"), {"type": "object", "additionalProperties": _reference("parts")}]
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        **root,
        "title": f"podfit scenario, version {VERSION}",
        "required": ["question"],
        "allOf": [
            {"if": {"properties": {"question": {"const": name}}, "required": ["question"]}, "then": _reference(name)}
            for name in questions
        ],
        "definitions": definitions,
    }


def _reference(name: str) -> Schema:
    return {"$ref": _REFERENCE.format(name=name)}


def _add_spellings(struct: Schema, pointer: str) -> None:
    """Lets the keys of a Struct's schema, which lies at `pointer`, have underscores, and an item stand for a list."""
    properties = struct["properties"]
    for key, schema in list(properties.items()):
        properties[key] = _or_one_item({name: value for name, value in schema.items() if value is not None})
        if python_name(key) != key:
            properties[python_name(key)] = {"$ref": f"{pointer}/properties/{key}"}


def _or_one_item(schema: Schema) -> Schema:
    options = schema.get("anyOf", [schema])
    items = [each["items"] for each in options if each.get("type") == "array" and each["items"] not in options]
    if not items:
        return schema
    if "anyOf" in schema:
        return schema | {"anyOf": [*options, *items]}
    notes = {name: value for name, value in schema.items() if name not in ("type", "items")}
    return notes | {"anyOf": [{"type": "array", "items": schema["items"]}, *items]}


def _complete_question(definition: Schema, keys: QuestionKeys) -> None:
    """Adds the keys that every scenario has, and what may be swept. A key that is needed may be in the sweep alone."""
    own = [name for name in OWN_KEYS if name != "what_if" or keys.reading]
    definition["patternProperties"] = {f"^({_any_of(own)})$": {}}
    swept = [*keys.fields, *WHAT_IFS, "what_if"] if keys.reading else list(keys.fields)
    with_parts = [name for name in swept if name in PARTS or name == "what_if"]
    patterns = {f"^({_any_of(name for name in swept if name not in with_parts)})$": _reference("values")}
    if with_parts:
        patterns[f"^({_any_of(with_parts)})(\\..+)?$"] = _reference("parts")
    definition["properties"]["sweep"] = {"patternProperties": patterns, "additionalProperties": False}
    if needed := definition.pop("required"):
        definition["allOf"] = [
            {"anyOf": [{"required": [key]}, {"required": ["sweep"], "properties": {"sweep": {"required": [key]}}}]}
            for key in map(file_key, needed)
        ]


def _any_of(names: Iterable[str]) -> str:
    """A pattern for every spelling of the keys with those Python names."""
    spellings = (spelling for name in names for spelling in dict.fromkeys((name, name.removesuffix("_"))))
    return "|".join(name.replace("_", "[-_]").replace("$", "\\$") for name in spellings)
