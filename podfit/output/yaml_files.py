"""YAML for people to read and edit, in which every string stays a string."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable

import yaml

from podfit.output.text import printable
from podfit.scenarios.formats.decoding import Document

_COMMENT_WIDTH = 110


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    """PyYAML would leave `y` and `1e3` bare, which Kubernetes reads as a Boolean and a number."""
    style = None
    if "\n" in text:
        style = "|"
    elif not re.fullmatch(r"[A-Za-z][A-Za-z0-9_./-]+", text):
        style = '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def yaml_file(documents: Iterable[Document], comments: Iterable[str]) -> bytes:
    """The documents as a YAML file. It starts with a paragraph for each comment."""
    lines = (line for comment in comments for line in textwrap.wrap(printable(comment), _COMMENT_WIDTH))
    head = "# Written by podfit.\n" + "".join(f"# {line}\n" for line in lines)
    return (head + yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False)).encode()
