"""Data moves one way, and every subpackage is in the wheel."""

import ast
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {"encoding": {"encoding"}, "solver": {"solver", "encoding"}, "scenarios": {"scenarios", "encoding"}}


def imported_parts(path):
    for statement in ast.walk(ast.parse(path.read_text())):
        if isinstance(statement, ast.Import | ast.ImportFrom):
            prefix = f"{statement.module}." if isinstance(statement, ast.ImportFrom) else ""
            for first, *rest in ((prefix + each.name).split(".") for each in statement.names):
                if first == "podfit":
                    yield rest[0] if rest else "podfit"


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_a_layer_imports_only_those_below_it(folder):
    found = {(path.name, part) for path in (ROOT / folder).rglob("*.py") for part in imported_parts(path)}
    assert found
    assert {(name, part) for name, part in found if part not in MAY_IMPORT[folder]} == set()


def test_every_subpackage_is_listed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {
        path.parent.relative_to(ROOT) for top in (*MAY_IMPORT, "podfit") for path in (ROOT / top).rglob("__init__.py")
    }
    assert set(listed) == {
        ".".join(("podfit", *(part for part in folder.parts if part != "podfit"))) for folder in folders
    }
