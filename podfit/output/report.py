"""An answer as one offline page, for someone who did not run it."""

from __future__ import annotations

import base64
import html
import inspect
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from podfit.encoding.errors import InputError
from podfit.output import markup
from podfit.output.checksums import write_own_file
from podfit.output.files import check_file_path
from podfit.output.overview import Overview
from podfit.output.protocols import AnswerText
from podfit.output.tables import Section, Table
from podfit.output.text import cell, printable
from podfit.plots.canvas import Canvas, NothingToShow
from podfit.plots.catalogue import Chart, charts_of
from podfit.questions.registry import QUESTIONS
from podfit.version import VERSION

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DETAILS = {
    "nodes": "Nodes",
    "placements": "Where each pod goes",
    "unplaced": "Each pod that is left out",
    "stranded": "Each stranded pod",
    "pods": "Every pod",
    "rollouts": "Room for each workload's rollout",
}
_INPUTS = ("files", "example", "nodes", "pods", "scenario", "catalog", "add", "apply")
_OPTIONS = ("policy", "maximize", "by", "pod", "discipline", "level")
"""Figures that repeat an option of the question."""
_ALWAYS = "Pods count by what they request, as they do for kube-scheduler, and not by what they use."
_SUMMARY_ROWS = 25
_DETAIL_ROWS = 200
_MOST_SWEEPS = 8
_START = '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n<meta name="generator" content="podfit">\n'
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "podfit", "font.sans-serif": ["DejaVu Sans", "Verdana", "sans-serif"]}
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """\
:root{color-scheme:light dark;background:Canvas;color:CanvasText}
body{font:16px/1.5 system-ui,sans-serif;max-width:56rem;margin:0 auto;padding:1.5rem 1rem 3rem}
h1{font-size:1.5em;line-height:1.25;margin:0 0 .7em}
h2{font-size:1.2em;margin:2em 0 .5em;border-bottom:1px solid #8884}
li{overflow-wrap:anywhere}
.podfit p.verdict{font-size:1.15em;padding:.6em .8em;margin-bottom:.8em}
.caveats{border:1px solid #c8443c;border-radius:4px;padding:.3em .8em;margin-bottom:.8em}
.caveats ul{margin:.3em 0;padding-left:1.2em}
.key-figures{display:flex;flex-wrap:wrap;gap:.7em;margin:1em 0}
.key-figures div{flex:1 1 10em;border:1px solid #8884;border-radius:4px;padding:.5em .8em}
.key-figures dd{margin:0}
.key-figures dt,.key-figures dd+dd{opacity:.7;font-size:.9em}
.key-figures strong{font-size:1.2em}
code{font-size:.9em}
table{font-size:.9em}
figure{margin:1.5em 0}
figure img{display:block;width:100%;min-width:36rem;border-radius:4px}
details{margin:1em 0}
summary{cursor:pointer;font-weight:bold}
@media screen and (max-width:38rem){figcaption::after{content:" Scroll the figure sideways to see all of it."}}
@media print{figure,tr{break-inside:avoid}figure img{min-width:0}}"""


def check_target(path: Path) -> None:
    """Refuse a path that cannot be written, or that is not named as a page is."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"report: {path}: the name must end in .html")
    check_file_path(path, "report")


def write_report(answer: AnswerText, path: Path, asked: Mapping[str, object]) -> None:
    check_target(path)
    write_own_file(path, page(answer, asked).encode(), "report")


def page(answer: AnswerText, asked: Mapping[str, object]) -> str:
    parts = list(answer.summary())
    overview = answer.overview()
    body = [f"<h1>{markup.escaped(QUESTIONS[answer.question].sentence)}</h1>"]
    plots = answer.plots
    if overview:
        body += _overview(answer, overview)
        of_topics = (part for topic in overview.topics for part in topic.parts)
        shown = [_title_or_text(part) for part in (*overview.remarks, overview.steps, *of_topics)]
        parts = [part for part in parts if _title_or_text(part) not in shown]
        plots = [name for name in plots if all(name != topic.plot for topic in overview.topics)]
    else:
        body += [markup.verdict(answer), *_caveats(answer)]
    opening = list(takewhile(lambda part: isinstance(part, str), parts))
    body += markup.summary(opening, 0)
    defaults = [f"{row['id']}: {row['message']}" for row in answer.tables["defaults"].rows()]
    if answer.warnings or defaults:
        body.append('<p>This answer rests on <a href="#assumptions">assumptions</a>.</p>')
    chapters = {
        "Figures": list(_figures(answer, plots)),
        "Tables": [*markup.summary(parts[len(opening) :], _SUMMARY_ROWS), *_details(answer, parts)],
        "Assumptions": [markup.bullets([*defaults, *answer.warnings, _ALWAYS], _DETAIL_ROWS)],
        "What was asked": [markup.table(_settings(answer, asked), _DETAIL_ROWS)],
    }
    for title, lines in chapters.items():
        if lines:
            body += [f'<h2 id="{title.lower().replace(" ", "-")}">{title}</h2>', *lines]
    page_title = overview.headline if overview else answer.verdict
    head = [
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        f"<title>{html.escape(printable(page_title[:120]))}</title>",
        f"<style>\n{markup.STYLE}\n{_STYLE}\n</style>",
    ]
    return _START + "\n".join([*head, "</head>", '<body class="podfit">', *body, "</body>", "</html>", ""])


def _caveats(answer: AnswerText) -> Iterator[str]:
    if caveats := answer.caveat_sentences():
        lead = "<p><strong>Input that was not supplied or not modelled bears on this answer.</strong></p>"
        yield f'<div class="caveats">{lead}{markup.bullets(caveats, len(caveats))}</div>'
    if defaults := answer.defaults_sentence():
        yield f'<p class="aside">{markup.prose(defaults)}</p>'


def _overview(answer: AnswerText, overview: Overview) -> Iterator[str]:
    """The part for a manager, and then the verdict, with which the engineer's begins."""
    yield markup.verdict(answer, overview.headline)
    yield markup.key_figures(overview.figures)
    yield from markup.summary(overview.remarks, 0)
    yield from _caveats(answer)
    if len(overview.steps.table):
        yield f"<h2>{markup.escaped(overview.steps.title)}</h2>"
        yield markup.numbered(overview.steps.items)
    for topic in overview.topics:
        if lines := [*_figures(answer, [topic.plot]), *markup.summary(topic.parts, _SUMMARY_ROWS)]:
            yield f"<h2>{markup.escaped(topic.title)}</h2>"
            yield from lines
    yield "<h2>The answer in detail</h2>"
    yield f"<p>{markup.prose(answer.verdict)}</p>"


def _title_or_text(part: str | Section) -> str:
    return part if isinstance(part, str) else part.title


def _settings(answer: AnswerText, asked: Mapping[str, object]) -> Table:
    figures = answer.figures()
    settings = {name: asked.get(name) for name in _INPUTS}
    if cluster := getattr(answer, "cluster", None):
        settings["read"] = repr(cluster).removeprefix("Cluster(").removesuffix(")")
    settings |= {name: figures.get(name) for name in _OPTIONS}
    settings |= {name: value for name, value in asked.items() if value is not None}
    stated = [
        (name.replace("_", " "), text)
        for name, value in settings.items()
        if value is not None and (text := cell(value))
    ]
    rows = [("question", answer.question), *stated, ("podfit version", VERSION)]
    return Table.of_rows({"setting": str, "value": str}, rows)


def _details(answer: AnswerText, parts: list[str | Section]) -> Iterator[str]:
    """The tables that have a row for each pod or node, unless the summary has shown all of one."""
    shown = [part.table for part in parts if isinstance(part, Section) and len(part.table) <= _SUMMARY_ROWS]
    for name, title in _DETAILS.items():
        if (table := answer.tables.get(name)) and table not in shown:
            # A column of dicts holds raw amounts, and an empty one says nothing.
            kept = [key for key, kind in table.schema.items() if kind is not dict and _has_values(table.columns[key])]
            table = Table({key: table.schema[key] for key in kept}, [table.columns[key] for key in kept])
            yield f"<details><summary>{title} ({len(table):,})</summary>{markup.table(table, _DETAIL_ROWS)}</details>"


def _has_values(column: Any) -> bool:
    return any(value not in (None, []) for value in column)


def _charts(answer: AnswerText, plots: Sequence[str]) -> Iterator[tuple[Chart, dict[str, str]]]:
    """A batch has a picture for each scenario that sweeps."""
    charts = charts_of(answer.question)
    for name in plots:
        chart = charts[name]
        if name == "sweep":
            names = answer.tables["runs"].columns["scenario"]
            repeated = dict.fromkeys(each for each, following in pairwise(names) if each == following)
            yield from ((chart, {"scenario": each}) for each in list(repeated)[:_MOST_SWEEPS])
        else:
            yield chart, {}


def _figures(answer: AnswerText, plots: Sequence[str]) -> Iterator[str]:
    """Drawn without pyplot and in the default style, so the caller's figures and settings play no part."""
    import matplotlib.style

    for chart, options in _charts(answer, plots):
        canvas = Canvas(pyplot=False)
        with matplotlib.style.context(["default", _SVG]):
            try:
                chart(canvas, answer, **options)
            except NothingToShow:
                continue
            source = _data_address(canvas.ax.get_figure())  # type: ignore[arg-type]
        title = canvas.ax.get_title("left").replace(r"\$", "$")
        caption = inspect.getdoc(chart) or ""
        yield (
            f'<figure><div class="wide"><img alt="{html.escape(title)}" src="{source}"></div>'
            f'<figcaption class="aside">{markup.escaped(caption)}</figcaption></figure>'
        )


def _data_address(figure: Figure) -> str:
    svg = io.BytesIO()
    with warnings.catch_warnings():
        # The browser draws the text, in fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(svg, format="svg", dpi=150, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
