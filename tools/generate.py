"""Write the files that are derived from the source: `python -m tools.generate`. A test keeps them current."""

from pathlib import Path

import podfit
from podfit.batch.questions import schema_text
from tools.reference import reference

ROOT = Path(__file__).parent.parent


def stub() -> str:
    """What type checkers and editors see of the package root, whose names are imported lazily."""
    homes = sorted((getattr(podfit, name).__module__, name) for name in podfit.__all__)
    imports = [f"from {module} import {name} as {name}" for module, name in homes]
    return "\n".join(["# Written by `python -m tools.generate`.", *imports, "", "__version__: str", ""])


GENERATED = {"podfit/__init__.pyi": stub, "scenarios/scenario.schema.json": schema_text, "docs/api.md": reference}

if __name__ == "__main__":
    for path, text in GENERATED.items():
        (ROOT / path).write_text(text(), encoding="utf-8")
