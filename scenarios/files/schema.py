"""The JSON Schema of scenario files, made from the same tables as their reader."""

from __future__ import annotations

from collections.abc import Mapping

from podfit.scenarios.files.expectations import EXPECTATIONS_SCHEMA
from podfit.scenarios.files.scenario import OWN_KEYS, VERSION, Question, Questions, reading_options
from podfit.scenarios.files.sweeps import PARTS, RANGE_SCHEMA
from podfit.scenarios.files.values import REQUIRED, SOURCES_SCHEMA, TEXT, Option, Schema, spellings, written
from podfit.scenarios.files.what_ifs import READING_WHAT_IFS, WHAT_IF_OPTIONS


def scenario_schema(questions: Questions) -> Schema:
    reading = reading_options()
    what_ifs = {**WHAT_IF_OPTIONS, **{name: reading[name] for name in READING_WHAT_IFS}}
    own = {
        "$schema": TEXT.schema,
        "version": {"type": "integer", "minimum": 1, "maximum": VERSION, "default": 1},
        "question": {"enum": list(questions)},
        "name": TEXT.schema | {"description": "Its name in the results; by default, that of the file."},
        "description": TEXT.schema,
        "what_if": _defined("what-if"),
        "sweep": {"type": "object", "description": "Lists or ranges of values. Every combination is one run."},
        "expect": _defined("expectations"),
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": f"podfit scenario, version {VERSION}",
        "type": "object",
        "required": ["question"],
        "properties": spellings({**own, **_described(reading)}),
        "allOf": [
            {"if": {"properties": {"question": {"const": name}}, "required": ["question"]}, "then": _asked(question())}
            for name, question in questions.items()
        ],
        "definitions": {
            "sources": SOURCES_SCHEMA,
            "expectations": EXPECTATIONS_SCHEMA,
            "what-if": {"type": "object", "properties": spellings(_described(what_ifs)), "additionalProperties": False},
            "values": {"anyOf": [{"type": "array", "minItems": 1}, RANGE_SCHEMA]},
            "parts": {"anyOf": [_defined("values"), {"type": "object", "additionalProperties": _defined("parts")}]},
        },
    }


def _defined(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _described(options: Mapping[str, Option]) -> dict[str, Schema]:
    return {
        name: option.kind.schema
        | ({"description": option.description} if option.description else {})
        | ({"default": option.default} if isinstance(option.default, str | int | float) else {})
        for name, option in options.items()
    }


def _asked(question: Question) -> Schema:
    """The keys of one question. An option that it needs may be given by the sweep alone."""
    own = [key for key in OWN_KEYS if key != "what_if" or question.has_cluster]
    swept = [*question.keys, *([*WHAT_IF_OPTIONS, "what_if"] if question.has_cluster else ())]
    whole, parted = ([name for name in swept if (name in (*PARTS, "what_if")) == has] for has in (False, True))
    patterns = {f"^({_any_of(whole)})$": _defined("values")}
    patterns |= {f"^({_any_of(parted)})(\\..+)?$": _defined("parts")} if parted else {}
    options = {name: option for name, option in question.options.items() if name not in reading_options()}
    needed = [
        {"anyOf": [{"required": [name]}, {"required": ["sweep"], "properties": {"sweep": {"required": [name]}}}]}
        for name in (written(name) for name, option in options.items() if option.default is REQUIRED)
    ]
    return {
        "propertyNames": {"pattern": f"^({_any_of([*own, *question.keys])})$"},
        "properties": spellings(_described(options))
        | {"sweep": {"patternProperties": patterns, "additionalProperties": False}},
    } | ({"allOf": needed} if needed else {})


def _any_of(names: list[str]) -> str:
    return "|".join(name.replace("_", "[-_]").replace("$", "\\$") for name in names)
