"""Each notebook asserts what its prose says, so running it checks both."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def check_outputs(notebook):
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert not [output for output in outputs if output.get("name") == "stderr" or output["output_type"] == "error"]
    assert str(ROOT) not in json.dumps(outputs)


@each_notebook
def test_it_is_saved_with_clean_outputs(path):
    check_outputs(json.loads(path.read_text("utf-8")))
    assert path.stat().st_size < 500_000


@pytest.mark.extras
@each_notebook
def test_it_runs(path):
    from notebooks.refresh import executed

    check_outputs(executed(path))
