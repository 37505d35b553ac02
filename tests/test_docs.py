"""The examples in the README and the manual run, in a folder that has stand-ins for the reader's own files."""

import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import podfit
from podfit.cli import commands
from tests.docs_files import write_stand_ins

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_A_SERVER = re.compile(r"^podfit snapshot|--dask")


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M)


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
