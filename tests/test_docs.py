"""The examples in the README and the manual run, in a folder that has stand-ins for the reader's own files."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import podfit
from podfit.cli import commands
from tests.builders import as_list, deployment, gang, node, owned_by, pod, resource

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_A_SERVER = re.compile(r"^podfit snapshot|--dask")


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M)


def write_stand_ins(folder):
    def write(name, *objects):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(as_list(objects)))

    labels = {"rack": "r1", "block": "b1", "node.kubernetes.io/instance-type": "a100-8"}
    hosts = [node(name, 32, "256Gi", gpu=8, zone=f"zone-{name}", labels=labels) for name in ("a", "b", "node-3")]
    worker = owned_by(resource("batch.example/v1", "Owner", "workers"), [pod("worker-1", 1, node="a")])
    for name in ("dump.json", "prod.json", "cluster.json", "cluster.yaml"):
        write(name, *hosts, deployment("web", 3, cpu=1), *worker)
    write("deploy/shop.yaml", deployment("web", 2, "shop", cpu=1))
    write("web.yaml", deployment("front", 3, cpu=2))
    for name in ("job.yaml", "mpijob.yaml"):
        write(name, *gang("train", 2, cpu=4, gpu=8, topology="rack"))
    (folder / "nodes.csv").write_text("name,count,cpu,memory\ngeneral,2,8,32Gi\n")
    shutil.copy(podfit.example("catalog.csv"), folder / "instances.csv")
    (folder / "nightly").mkdir()
    (folder / "nightly/fits.yaml").write_text("question: place\nfiles: [../prod.json]\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_stand_ins(tmp_path)
    names = {"podfit": podfit, "cluster": podfit.load("dump.json")}
    for language, text in blocks(page):
        if language == "yaml" and (name := re.match(r"# (\S+\.yaml)\n", text)):
            Path(name[1]).write_text(text)
        elif language == "python":
            exec(text, names)
        elif language == "sh":
            for command in re.findall(r"(?:^|\| |\.venv/bin/)(podfit .*)", text, re.M):
                if not NEEDS_A_SERVER.search(command):
                    words = shlex.split(command, comments=True)[1:]
                    done = CliRunner().invoke(
                        commands, words, input=Path("web.yaml").read_text(), catch_exceptions=False
                    )
                    assert done.exit_code == 0, f"{command}\n{done.output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
