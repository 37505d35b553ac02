"""Execute every notebook, save it with its outputs, and redraw the pictures in docs/: `python -m notebooks.refresh`.

Given the paths of notebooks, it refreshes only those.
"""

import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

import podfit

HERE = Path(__file__).parent
NOTEBOOKS = sorted(HERE.glob("*.ipynb"))


def executed(path):
    """The notebook with new outputs, and with nothing that depends on the machine or on its speed."""
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(notebook, timeout=600, record_timing=False).execute(cwd=folder)
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [each for each in cell.outputs if not _is_progress(each)]
    return notebook


def _is_progress(output):
    return output.get("name") == "stderr" and output.text.startswith("\r")


def draw_for_docs():
    plan = podfit.place(podfit.load(podfit.example("gpu-lab")), deterministic=True)
    day = podfit.simulate(podfit.load(podfit.example("training-queue")))
    for name, ax in {"gpu-lab": plan.plot("kube"), "training-queue": day.plot("pods")}.items():
        ax.figure.savefig(HERE.parent / "docs" / f"{name}.png", dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    chosen = list(map(Path, sys.argv[1:]))
    if not chosen:
        draw_for_docs()
    for path in chosen or NOTEBOOKS:
        nbformat.write(executed(path), path)
        print(path.name)
