"""A result as HTML, for notebooks and reports. All text passes through `escaped`."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable, Sequence

from podfit.output.overview import KeyFigure
from podfit.output.protocols import AnswerText
from podfit.output.tables import Section, Table
from podfit.output.text import are_figures, cell, printable

_NOTEBOOK_ROWS = 10
_LONGEST_CELL = 400
_LONGEST_UNBROKEN = 32

# Text takes the colour of the page and lines are half transparent, so it suits light and dark themes alike.
STYLE = """\
.podfit p{margin:.4em 0;overflow-wrap:anywhere}
.podfit .verdict{border-left:4px solid #ef9b36;padding:.3em .7em;background:#8881}
.podfit .verdict.yes{border-color:#4f9d69}
.podfit .heading{margin-top:1em}
.podfit .aside{opacity:.7;font-size:.9em}
.podfit .wide{overflow-x:auto}
.podfit table{border-collapse:collapse;table-layout:auto;margin:0;color:inherit;font-variant-numeric:tabular-nums}
.podfit table th,.podfit table td{text-align:left;vertical-align:top;padding:.25em .7em;white-space:nowrap;\
border-bottom:1px solid #8884}
.podfit table th{white-space:normal;vertical-align:bottom}
.podfit table .n{text-align:right}
.podfit table .long{white-space:normal;min-width:20em;overflow-wrap:anywhere}"""


def escaped(text: str) -> str:
    """Each dollar sign stands in an element of its own, where no notebook takes it for the start of a formula."""
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def prose(text: str) -> str:
    """A sentence, with the options, commands and fields that it quotes set as code."""
    return re.sub(r"`((?:--|podfit |kubectl |size |max)[-\w :,.]+)`", r"<code>\1</code>", escaped(text))


def verdict(result: AnswerText, words: str = "") -> str:
    """`words` stand in for the verdict's own."""
    classes = "verdict yes" if result.proved_yes else "verdict"
    return f'<p class="{classes}"><strong>{escaped(words or result.verdict)}</strong></p>'


def key_figures(figures: Iterable[KeyFigure]) -> str:
    cards = (
        f"<div><dt>{escaped(label)}</dt><dd><strong>{escaped(value)}</strong></dd><dd>{escaped(note)}</dd></div>"
        for label, value, note in figures
    )
    return f'<dl class="key-figures">{"".join(cards)}</dl>'


def numbered(sentences: Iterable[str]) -> str:
    return f"<ol>{''.join(f'<li>{prose(each)}</li>' for each in sentences)}</ol>"


def table(shown: Table, most_rows: int) -> str:
    columns = []
    for name, values in shown.columns.items():
        texts = [cell(value) for value in values[:most_rows]]
        texts = [text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…" for text in texts]
        kind = "n" if are_figures(texts) else "long" if max(map(len, texts)) > _LONGEST_UNBROKEN else ""
        attribute = f' class="{kind}"' if kind else ""
        head = f"<th{attribute}>{escaped(name)}</th>"
        columns.append([head, *(f"<td{attribute}>{escaped(text)}</td>" for text in texts)])
    head, *rows = (f"<tr>{''.join(row)}</tr>" for row in zip(*columns, strict=True))
    body = "\n".join(rows)
    whole = f'<div class="wide"><table><thead>{head}</thead><tbody>\n{body}\n</tbody></table></div>'
    return whole + _more(len(shown) - most_rows)


def bullets(sentences: Sequence[str], most: int) -> str:
    return f"<ul>{''.join(f'<li>{escaped(each)}</li>' for each in sentences[:most])}</ul>{_more(len(sentences) - most)}"


def _more(count: int) -> str:
    return f'<p class="aside">… and {count:,} more</p>' if count > 0 else ""


def summary(parts: Iterable[str | Section], most_rows: int) -> list[str]:
    lines = []
    for part in parts:
        if isinstance(part, str):
            lines.append(f"<p>{prose(part)}</p>")
        elif len(part.table):
            lines += [_heading(part.title), numbered(part.items) if part.is_list else table(part.table, most_rows)]
    return lines


def _heading(title: str) -> str:
    return f'<p class="heading"><strong>{escaped(title)}</strong></p>'


def for_notebook(result: AnswerText) -> str:
    lines = [verdict(result), *summary(result.summary(), _NOTEBOOK_ROWS)]
    if caveats := result.caveat_sentences():
        lines += [_heading("Caveats"), bullets(caveats, len(caveats))]
    if defaults := result.defaults_sentence():
        lines.append(f'<p class="aside">{prose(defaults)}</p>')
    if result.warnings:
        lines += [_heading("Warnings"), bullets(result.warnings, _NOTEBOOK_ROWS)]
    offers = {"Tables": list(result.tables), "Plots": result.plots}
    more = " ".join(f"{kind}: {', '.join(names)}." for kind, names in offers.items() if names)
    lines.append(f'<p class="aside heading">{escaped(more)}</p>')
    body = "\n".join(lines)
    return f'<div class="podfit tex2jax_ignore mathjax_ignore"><style>{STYLE}</style>\n{body}\n</div>'
