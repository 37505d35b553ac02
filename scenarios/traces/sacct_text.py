"""Cuts the text that `sacct` prints into fields, in columns of fixed width or with `--parsable` or `--parsable2`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from podfit.encoding.errors import InputError
from podfit.scenarios.formats.sheets import HEADER_SEARCH, Sheet
from podfit.scenarios.traces.sacct import field_name, is_sacct

_FREE_TEXT = {
    *("jobname", "constraints", "comment", "admincomment", "systemcomment", "extra", "submitline", "workdir"),
    *("container", "licenses", "stdin", "stdout", "stderr"),
}
"""The fields that people write, which may hold the delimiter and line breaks."""
_FORMS = {
    **dict.fromkeys(("jobid", "jobidraw"), r"[0-9]\S*"),
    **dict.fromkeys(("submit", "eligible", "start", "end"), r"[0-9][-0-9T:/ ]{7,}|Unknown|None"),
    **dict.fromkeys(("elapsed", "timelimit"), r"[-0-9]+:[0-9:]+|UNLIMITED|Partition_Limit|INVALID|"),
    **dict.fromkeys(("alloctres", "reqtres"), r"\w+=\S*|"),
    **dict.fromkeys(("elapsedraw", "alloccpus", "ncpus", "reqcpus", "nnodes", "reqmem"), r"[0-9]\S*|"),
    "state": r"[A-Z_]+( by [0-9]+)?",
    "partition": r"[-\w,.]*",
}
"""What the fields that podfit reads look like."""


def sacct_sheet(text: str, source: str) -> Sheet | None:
    """The table in the output of `sacct`; None for other text."""
    lines = text.splitlines()
    for number, line in enumerate(lines[:HEADER_SEARCH], 1):
        # With commas, semicolons or tabs it has been saved as CSV.
        delimiter = found[0] if (found := re.search(r"""[^\w\s"',;()]+""", line)) else "|"
        header = [title.strip() for title in line.split(delimiter)]
        if not (is_sacct(header) or is_sacct(line.split())):
            continue
        rest = [(f"line {at}", each) for at, each in enumerate(lines[number:], number + 1) if each.strip()]
        if is_sacct(header):
            return Sheet(source, header, list(_records(rest, list(map(field_name, header)), delimiter)))
        if rest and re.fullmatch(r"[- ]+", rest[0][1]):
            spans = [slice(*dashes.span()) for dashes in re.finditer("-+", rest[0][1])]
            header = [line[span].strip() for span in spans]
            return Sheet(source, header, [(place, [each[span].strip() for span in spans]) for place, each in rest[1:]])
    return None


def _records(lines: Sequence[tuple[str, str]], fields: list[str], delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """The place and the cells of each job or step. `sacct` quotes nothing, so one may take several lines."""
    has_free_text = not _FREE_TEXT.isdisjoint(fields)
    last_field = next(filter(None, reversed(fields)))
    joined: list[tuple[str, list[str]]] = []
    for place, line in lines:
        cells = line.split(delimiter)
        earlier = joined[-1][1] if joined and has_free_text and len(cells) < len(fields) else []
        if earlier and (len(earlier) < len(fields) or (last_field in _FREE_TEXT and len(cells) == 1)):
            earlier[-1:] = [f"{earlier[-1]} {cells[0]}", *cells[1:]]
        else:
            joined.append((place, cells))
    for place, cells in joined:
        stripped = [cell.strip() for cell in cells]
        is_too_wide = has_free_text and len(cells) > len(fields)
        yield place, _aligned(place, stripped, fields, delimiter) if is_too_wide else stripped


def _aligned(place: str, cells: list[str], fields: list[str], delimiter: str) -> list[str]:
    """One cell for each field. The delimiters too many are in free text, and the forms of the other fields show where.

    A field's shift is the number of those that come before it.
    """
    surplus = len(cells) - len(fields)
    shifts = [[0]]
    for index, field in enumerate(fields):
        if field in _FREE_TEXT and shifts[-1]:
            shifts.append(list(range(shifts[-1][0], surplus + 1)))
        else:
            shifts.append([each for each in shifts[-1] if re.fullmatch(_FORMS.get(field, ".*"), cells[index + each])])
    problem = (
        f"{place}: it has {len(cells)} fields, and the header has {len(fields)}; export it with another --delimiter"
    )
    if surplus not in shifts[-1]:
        raise InputError(problem)
    aligned = []
    possible = [surplus]
    for index, field in reversed(list(enumerate(fields))):
        last = possible[-1]
        if field in _FREE_TEXT:
            possible = [each for each in shifts[index] if each <= last]
        elif field in _FORMS and len({cells[index + each] for each in possible}) > 1:
            raise InputError(problem)
        aligned.append(delimiter.join(cells[index + possible[-1] : index + last + 1]))
    return aligned[::-1]
