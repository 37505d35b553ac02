"""Whatever `load` was given, as an inventory."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec

from podfit.encoding.errors import InputError
from podfit.scenarios.decoding import located
from podfit.scenarios.documents import STDIN, json_documents, json_errors, read_bytes, source_name, to_utf8
from podfit.scenarios.inventory import Inventory
from podfit.scenarios.objects import ObjectReader

Source: TypeAlias = Any
"""A path, a folder, `-`, a dict, a polars or pandas frame, a Cluster, or a list of these."""
TableKind: TypeAlias = Literal["node", "pod"]

MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")


class SourceReader:
    def __init__(self, inventory: Inventory, namespace: str) -> None:
        self.inventory = inventory
        self.objects = ObjectReader(inventory, namespace)

    def read(self, source: Source, table: TableKind | None = None) -> None:
        if isinstance(source, str | os.PathLike):
            with located(source_name(source)):
                data = to_utf8(read_bytes(source))
            for document in json_documents(data, self.inventory.warnings.append):
                with json_errors():
                    self.objects.read(document, source_name(source))
        else:
            self.objects.read(msgspec.json.encode(source), "input")
